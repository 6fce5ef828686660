"""Format an error's remedies as command-line options and commands."""

from collections.abc import Iterator, Sequence
from shlex import quote

import click

from bayesgate.errors import BayesgateError, SetOptionRemedy

_STEP_TEMPLATES = {
    "upload": "Run `bayesgate upload {model} FILE` first.",
    "train": "Run `bayesgate train {model}` to train a version.",
    "promote": "Run `bayesgate promote {model} NUMBER` to make a stored version live.",
    "list_versions": "Run `bayesgate versions {model}` to list the stored versions.",
    "set_policy": "Run `bayesgate configure {model} --flag LABEL` to set the flagged labels.",
}


def format_error(error: BayesgateError, parameters: Sequence[click.Parameter]) -> str:
    """Return the error's detail, followed by the remedies that apply to the command.

    An option remedy applies only if `parameters` includes that option.
    """
    sentences = [error.detail]
    suggested_options = [
        option for remedy in error.option_remedies for option in _format_options(remedy, parameters)
    ]
    if suggested_options:
        sentences.append(f"Add {' or '.join(suggested_options)}.")
    for remedy in error.step_remedies:
        if template := _STEP_TEMPLATES.get(remedy.step):
            sentences.append(template.format(model=remedy.model))
    return " ".join(sentences)


def _format_options(
    remedy: SetOptionRemedy, parameters: Sequence[click.Parameter]
) -> Iterator[str]:
    """Yield each way to apply `remedy` on the command line, such as `--label-column a`."""
    for parameter in parameters:
        if parameter.name != remedy.option or not isinstance(parameter, click.Option):
            continue
        option_name = parameter.opts[0]
        if parameter.is_flag:
            yield option_name
            yield from parameter.secondary_opts
        else:
            yield from (f"{option_name} {quote(choice)}" for choice in remedy.choices or ["NAME"])
