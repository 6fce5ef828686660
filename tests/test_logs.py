import json
import logging

from bayesgate.logs import JsonFormatter


def test_exception_is_logged_with_stack_but_without_message():
    try:
        int("a private post")
    except ValueError as error:
        attributes = {"msg": "Failed", "levelname": "ERROR", "exc_info": (ValueError, error, None)}
    line = JsonFormatter().format(logging.makeLogRecord(attributes | {"fields": {"job": "7"}}))
    entry = json.loads(line)
    assert (entry["event"], entry["error"], entry["job"]) == ("Failed", "ValueError", "7")
    assert "test_logs.py" in entry["stack"][0]
    assert "private" not in line
