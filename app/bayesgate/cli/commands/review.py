"""Commands for moderation: model settings, the review queue, decisions and rules."""

import json
from typing import IO, Any

import click

from bayesgate.cli.decorators import combine_decorators, omit_unset, pass_client_and_output
from bayesgate.cli.output import OutputWriter
from bayesgate.cli.reports import format_input
lazy from bayesgate.client import Client
lazy from bayesgate.domain.text import parse_json

_POLICY_FIELDS = ("flag", "review_at", "block_at", "max_wrong_blocks", "max_held")
_SETTING_FIELDS = (
    "policy",
    "auto_train",
    "review_queue",
    "audit_share",
    "shadow_version",
    "webhook",
)
_REVIEW_ITEM_FIELDS = ("ref", "id", "copies", "predicted", "probability")
_DECISION_FIELDS = ("at", "id", "action", "label", "actor", "cause")


def _parse_threshold(text: str) -> float | str:
    return text if text in ("auto", "never") else float(text)


@click.command("configure")
@click.argument("model")
@click.option(
    "--flag", multiple=True, help="A label to flag; repeatable. Replaces the current list."
)
@click.option("--review-at", type=_parse_threshold, metavar="SCORE|auto")
@click.option("--block-at", type=_parse_threshold, metavar="SCORE|auto|never")
@click.option("--max-wrong-blocks", type=float, help="Maximum fraction of good posts to block.")
@click.option("--max-held", type=float, help="Maximum fraction of good posts to send to review.")
@click.option(
    "--queue/--no-queue", "review_queue", default=None, help="Keep posts sent to review as pending."
)
@click.option("--auto-train/--no-auto-train", default=None, help="Retrain after corrections.")
@click.option(
    "--audit-share",
    type=click.FloatRange(0, 1),
    help="Fraction of allowed and blocked posts to audit.",
)
@click.option("--webhook", "webhook_url", metavar="URL|off", help="URL that receives decisions.")
@pass_client_and_output
def configure_model(
    client: Client, output: OutputWriter, model: str, webhook_url: str | None, **options: Any
) -> None:
    """Show the settings of MODEL, or change the specified ones."""
    policy_options = omit_unset(**{name: options.pop(name) for name in _POLICY_FIELDS})
    changes = omit_unset(**options)
    if policy_options:
        changes["policy"] = {
            name: None if value == "auto" else value for name, value in policy_options.items()
        }
    if webhook_url:
        changes["webhook"] = None if webhook_url == "off" else {"url": webhook_url}
    settings = client.update_model(model, **changes) if changes else client.get_model(model)
    output.write_json(settings)
    rows = ([name, json.dumps(settings[name])] for name in _SETTING_FIELDS)
    output.write_table(["Setting", "Value"], rows)
    if stop_reason := settings["training_stopped"]:
        output.write_notice(stop_reason["detail"])


review_filter_options = combine_decorators(
    click.option("--search", "q", help="Select posts that contain this text."),
    click.option("--label", help="Select posts with this predicted label."),
    click.option("--reason", help="Select posts pending for this reason, such as score or rule."),
    click.option("--author", help="Select posts by this author."),
    click.option("--domain", help="Select posts that link to this domain."),
    click.option("--word", help="Select posts with this word or phrase, as a rule matches it."),
    click.option("--group", metavar="REF", help="Select this item and its near-duplicates."),
)


@click.command("review")
@click.argument("model")
@click.option("--kind", type=click.Choice(["post", "audit", "sample"]), help="Filter by item kind.")
@click.option("--limit", type=click.IntRange(1, 1000), default=25, show_default=True)
@review_filter_options
@click.option("--grouped", is_flag=True, help="List one row for each group of near-duplicates.")
@pass_client_and_output
def list_pending_items(client: Client, output: OutputWriter, model: str, **options: Any) -> None:
    """List the pending items in the review queue of MODEL, oldest first."""
    page = client.get_review_page(model, **omit_unset(**options))
    output.write_json(page)
    header = [*(name.title() for name in _REVIEW_ITEM_FIELDS), "Post"]
    output.write_table(header, map(_build_review_row, page["items"]))
    output.write_notice(f"Pending: {page['waiting']:,}")


@click.command("decide")
@click.argument("model")
@click.argument("post_id", metavar="ID")
@click.argument("labels", metavar="LABEL...", nargs=-1, required=True)
@click.option("--actor", help="Name of the moderator.")
@click.option("--new-label", is_flag=True, help="Accept a label that the model does not have.")
@pass_client_and_output
def decide_item(
    client: Client,
    output: OutputWriter,
    model: str,
    post_id: str,
    labels: tuple[str, ...],
    **fields: Any,
) -> None:
    """Assign LABEL to the pending post with this ID or ref, and to its duplicates.

    A multi-label model accepts several labels.
    """
    fields |= {"labels": labels} if len(labels) > 1 else {"label": labels[0]}
    sample = client.send_feedback(model, id=post_id, **fields)
    output.write_json(sample)
    stored_labels = ", ".join(sample.labels or [sample.label])
    output.write_line(f"Labelled {sample.id} as {stored_labels}.")


@click.command("dismiss")
@click.argument("model")
@click.argument("post_id", metavar="ID")
@pass_client_and_output
def dismiss_item(client: Client, output: OutputWriter, model: str, post_id: str) -> None:
    """Remove the post with this ID or ref from the queue, without storing a sample."""
    client.dismiss_post(model, post_id)
    output.write_json({"dismissed": post_id})
    output.write_line(f"Removed {post_id} from the queue.")


@click.command("decisions")
@click.argument("model")
@click.option("--cursor", default="0", help="Resume from the cursor that an earlier call printed.")
@pass_client_and_output
def list_decisions(client: Client, output: OutputWriter, model: str, cursor: str) -> None:
    """List the decisions on the queued posts of MODEL, oldest first."""
    decisions, cursor = client.read_decisions(model, cursor)
    output.write_json({"items": decisions, "next": cursor})
    output.write_table(
        [name.title() for name in _DECISION_FIELDS],
        ([decision[name] for name in _DECISION_FIELDS] for decision in decisions),
    )
    output.write_notice(f"Resume with --cursor {cursor}")


@click.command("rules")
@click.argument("model")
@click.option("--word", multiple=True, help="Add a rule for a word or phrase; repeatable.")
@click.option("--domain", multiple=True, help="Add a rule for a link domain; repeatable.")
@click.option(
    "--action",
    type=click.Choice(["block", "review", "ignore"]),
    default="block",
    show_default=True,
    help="Action of the added rules.",
)
@click.option(
    "--remove",
    "patterns_to_remove",
    multiple=True,
    help="Remove the rule for a word or domain; repeatable.",
)
@click.option(
    "--file", "rules_file", type=click.File("rb"), help="Replace all rules from a JSON file."
)
@pass_client_and_output
def manage_rules(
    client: Client,
    output: OutputWriter,
    model: str,
    action: str,
    patterns_to_remove: tuple[str, ...],
    rules_file: IO[bytes] | None,
    **patterns_by_kind: tuple[str, ...],
) -> None:
    """List the rules of MODEL, or change them."""
    rule_set = client.get_rules(model)
    added_rules = [
        {kind: pattern, "action": action}
        for kind, patterns in patterns_by_kind.items()
        for pattern in patterns
    ]
    if added_rules or patterns_to_remove or rules_file:
        base_rules = _read_rules_file(rules_file) if rules_file else rule_set["rules"]
        rules = _merge_rules(base_rules, added_rules, patterns_to_remove)
        rule_set = client.replace_rules(model, rules, rule_set.revision)
    output.write_json(rule_set)
    output.write_table(
        ["Word", "Domain", "Action"],
        ([rule.get("word"), rule.get("domain"), rule["action"]] for rule in rule_set["rules"]),
    )


def _merge_rules(
    base_rules: list[Any], added_rules: list[Any], patterns_to_remove: tuple[str, ...]
) -> list[Any]:
    """Apply additions and removals. An added rule replaces any rule with the same pattern."""
    removed_keys = {pattern.lower() for pattern in patterns_to_remove}
    if unknown_keys := removed_keys - set(map(_get_rule_key, base_rules)):
        raise click.BadParameter(f"no rule exists for {min(unknown_keys)}.", param_hint="--remove")
    excluded_keys = removed_keys | set(map(_get_rule_key, added_rules))
    return [rule for rule in base_rules if _get_rule_key(rule) not in excluded_keys] + added_rules


def _read_rules_file(file: IO[bytes]) -> list[Any]:
    document = parse_json(file.read())
    rules = document.get("rules") if isinstance(document, dict) else None
    if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
        raise click.BadParameter('expected {"rules": [{…}, …]}.', param_hint="--file")
    return rules


def _get_rule_key(rule: Any) -> str:
    """Return the rule's lowercase word or domain."""
    return str(rule.get("word") or rule.get("domain")).lower()


def _build_review_row(item: Any) -> list[object]:
    fields = item | {"copies": item.get("group_posts", item["copies"])}
    return [*(fields[name] for name in _REVIEW_ITEM_FIELDS), format_input(item)]
