"""Calls a function in a new Python process that inherits open file descriptors.

The call and its outcome are pickled over the subprocess's standard input and output.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout, suppress

from bayesgate.errors import BayesgateError


class SubprocessCrashError(Exception):
    """The subprocess exited without sending a result, for example after running out of memory."""


def call_in_subprocess[T](
    function: Callable[[], T],
    *,
    file_descriptors: Sequence[int],
    extra_environment: Mapping[str, str] | None = None,
    discard_stderr: bool = False,
) -> T:
    """Call the picklable `function` in a subprocess and return its result.

    A `BayesgateError` or `OSError` that `function` raises is raised again in this process. Any
    other failure raises `SubprocessCrashError`. The subprocess exits if this process does.
    """
    # -P stops modules in the working directory from shadowing installed packages.
    command = [sys.executable, "-P", "-c", f"from {__name__} import _handle_call; _handle_call()"]
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if discard_stderr else None,
        pass_fds=file_descriptors,
        env={**os.environ, **(extra_environment or {})},
    )
    response = b""
    with suppress(BrokenPipeError), process:
        assert process.stdin and process.stdout
        pickle.dump(function, process.stdin)
        process.stdin.flush()  # The pipe stays open: the subprocess exits when it closes.
        response = process.stdout.read()
    if not response:
        raise SubprocessCrashError(f"The subprocess exited with code {process.returncode}.")
    outcome: T | BayesgateError | OSError = pickle.loads(response)
    if isinstance(outcome, BayesgateError | OSError):
        raise outcome
    return outcome


def _handle_call() -> None:
    """Read the function from standard input, call it, and write its result or error."""
    function = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    try:
        with redirect_stdout(sys.stderr):  # A library's `print` would corrupt the response.
            outcome = function()
    except (BayesgateError, OSError) as error:
        outcome = error
    pickle.dump(outcome, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def _exit_when_stdin_closes() -> None:
    """Terminate this process when the parent's end of the pipe closes."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
