"""Commands that list the starters and create models from them."""

import click

from bayesgate.cli.decorators import pass_client_and_output
from bayesgate.cli.output import OutputWriter
lazy from bayesgate.client import Client
lazy from bayesgate.domain.options import PERSPECTIVE_MODEL

_DEFAULT_STARTERS = ("toxicity", "spam")


@click.command("starters")
@pass_client_and_output
def list_starters(client: Client, output: OutputWriter) -> None:
    """List the starter models."""
    starters = list(client.list_starters())
    output.write_json(starters)
    output.write_table(
        ["Starter", "Languages", "Catches"],
        (
            [starter["name"], ", ".join(starter["languages"]), starter["description"]]
            for starter in starters
        ),
    )


@click.command("start")
@click.argument("model", required=False)
@click.option("--starter", "starter_names", multiple=True, help="By default toxicity and spam.")
@click.option(
    "--integrations",
    is_flag=True,
    help="Instead of MODEL, create one model for Perspective's attributes and one for Akismet.",
)
@click.option(
    "--queue/--no-queue",
    "review_queue",
    default=False,
    help="Keep posts sent to review as pending, so that the model learns from decisions on them.",
)
@click.option(
    "--multi-label/--single-label",
    default=None,
    help="Whether a post has any number of labels. By default, with several starters besides spam.",
)
@pass_client_and_output
def create_from_starters(
    client: Client,
    output: OutputWriter,
    model: str | None,
    starter_names: tuple[str, ...],
    integrations: bool,
    review_queue: bool,
    multi_label: bool | None,
) -> None:
    """Create MODEL from starters. It is live immediately, with no samples."""
    if model and not integrations:
        starters_by_model = {model: list(starter_names or _DEFAULT_STARTERS)}
    elif integrations and not model and not starter_names and multi_label is None:
        starters_by_model = _plan_integration_models(client, output)
    else:
        raise click.UsageError(
            "Specify either MODEL, or --integrations without --starter or a label mode."
        )
    created_models = [
        client.create_model(
            name,
            starters,
            review_queue=review_queue,
            multi_label=True if integrations and name == PERSPECTIVE_MODEL else multi_label,
        )
        for name, starters in starters_by_model.items()
    ]
    output.write_json(created_models if integrations else created_models[0])
    for created_model in created_models:
        flagged_labels = " and ".join(created_model["policy"]["flag"])
        output.write_line(f"{created_model['name']} is live, and flags {flagged_labels}.")


def _plan_integration_models(client: Client, output: OutputWriter) -> dict[str, list[str]]:
    """Return the starters of each model to create. A model named after a starter is kept."""
    model_names = {model["name"] for model in client.list_models()}
    starter_names = [starter["name"] for starter in client.list_starters()]
    for name in sorted(model_names.intersection([*starter_names, PERSPECTIVE_MODEL])):
        output.write_notice(f"Model {name} already exists and was not modified.")
    attribute_names = [name for name in starter_names if name not in {"spam", *model_names}]
    starters_by_model = {PERSPECTIVE_MODEL: attribute_names, "spam": ["spam"]}
    return {
        name: starters
        for name, starters in starters_by_model.items()
        if starters and name not in model_names
    }
