"""Public and stored names are never renamed or removed. New names may be added."""

import json
import re
from pathlib import Path

import click
import pytest

from bayesgate import errors
from bayesgate.cli import main
from bayesgate.settings import Settings

SNAPSHOT_PATH = Path(__file__).with_name("public_names.json")


def list_cli_names(command, prefix):
    yield prefix
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            yield from (
                f"{prefix} {option}" for option in parameter.opts + parameter.secondary_opts
            )
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_cli_names(subcommand, f"{prefix} {name}")


def list_operation_names(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"{method.upper()} {path} {operation['operationId']}"
            for parameter in operation.get("parameters", []):
                yield f"{method.upper()} {path} {parameter['in']}:{parameter['name']}"


def list_json_fields(node):
    if isinstance(node, dict):
        yield from node.get("properties", {})
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from list_json_fields(child)


def list_column_names(database):
    from sqlalchemy import inspect

    with database.begin_read() as connection:
        inspector = inspect(connection)
        for table in inspector.get_table_names():
            yield from (f"{table}.{column['name']}" for column in inspector.get_columns(table))


def collect_public_names(client, database):
    document = client.get("/openapi.json").json()
    metric_lines = client.get("/metrics").text.splitlines()
    source = "".join(path.read_text() for path in Path(errors.__file__).parent.rglob("*.py"))
    return {
        "operations": set(list_operation_names(document)),
        "json_fields": set(list_json_fields(document)),
        "cli": set(list_cli_names(main, "bayesgate")),
        "settings": set(Settings.model_fields),
        "metrics": {
            line.split()[2] for line in metric_lines if line.startswith("# TYPE bayesgate")
        },
        "columns": set(list_column_names(database)),
        "error_classes": {name for name in vars(errors) if name.endswith("Error")},
        "error_codes": set(re.findall(r'"([a-z_]+)"', source)),
    }


@pytest.mark.parametrize("database_url", [None])
def test_released_public_names_still_exist(idle_client, database):
    actual = collect_public_names(idle_client, database)
    expected = json.loads(SNAPSHOT_PATH.read_text())
    missing = {kind: set(names) - actual[kind] for kind, names in expected.items()}
    assert not any(missing.values()), missing
