"""Startup steps of the supervisor: the database, the kernel cache, the admin key and the banner."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from shlex import quote

from pydantic import SecretStr

from bayesgate.db.engine import Database
from bayesgate.db.migrate import migrate_database
from bayesgate.domain.credentials import generate_secret
from bayesgate.errors import InvalidError, UnavailableError
from bayesgate.resources import get_resource_directory
from bayesgate.settings import MIN_ADMIN_KEY_LENGTH, Settings

_KERNEL_CACHE_VARIABLE = "NUMBA_CACHE_DIR"


def prepare_database(settings: Settings) -> None:
    """Create the data directory and any SQLite file with owner-only access, then migrate."""
    with closing(Database(settings)) as database:
        try:
            settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
            if database.file and not database.file.exists():
                database.file.touch(0o600)  # SQLite creates its other files with the same mode.
        except OSError as error:
            raise _build_data_directory_error(error) from None
        migrate_database(database)


@contextmanager
def ensure_writable_kernel_cache() -> Iterator[None]:
    """Point NUMBA_CACHE_DIR at a temporary copy of the cache if the cache is not writable.

    numba ignores a read-only cache, such as the one in the Docker image when the container is
    read-only or runs under another user id.
    """
    cache_directory = os.environ.get(_KERNEL_CACHE_VARIABLE)
    with ExitStack() as stack:
        if cache_directory and not os.access(cache_directory, os.W_OK):
            with suppress(OSError):  # Without a copy, the workers compile the kernels.
                temporary_directory = stack.enter_context(
                    tempfile.TemporaryDirectory("-bayesgate-kernels")
                )
                shutil.copytree(cache_directory, temporary_directory, dirs_exist_ok=True)
                os.environ[_KERNEL_CACHE_VARIABLE] = temporary_directory
        yield


def load_admin_key(settings: Settings) -> Settings:
    """Return `settings` with `admin_key` set.

    If the environment has no key, read `settings.admin_key_file`, generating it if it is missing.
    """
    if settings.admin_key:
        return settings
    key_path = settings.admin_key_file
    try:
        if not key_path.exists():
            _create_file_atomically(key_path, f"{generate_secret()}\n")
        secret = key_path.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise _build_data_directory_error(error) from None
    if len(secret) < MIN_ADMIN_KEY_LENGTH:
        raise InvalidError(
            "invalid_setting",
            f"The key in {key_path} is shorter than {MIN_ADMIN_KEY_LENGTH} characters. "
            "Delete the file to generate a new key.",
        )
    return settings.model_copy(update={"admin_key": SecretStr(secret)})


def format_banner(settings: Settings, url: str) -> str:
    """Return the startup message, with example commands that refer to the key without showing it.

    `settings` must be those from before `load_admin_key`, which hides the source of the key.
    """
    key_path = quote(str(settings.admin_key_file.absolute()))
    key_expression = "$BAYESGATE_ADMIN_KEY" if settings.admin_key else f"$(cat {key_path})"
    curl = f'curl -H "Authorization: Bearer {key_expression}"'
    file_argument = quote(f"@{get_resource_directory('examples') / 'comments.csv'}")
    classify_body = '{"model": "example", "text": "shut up, you idiot"}'
    create_model_body = '{"name": "forum", "starters": ["toxicity", "spam"]}'
    return f"""
bayesgate is ready at {url} (console: {url}/console, API docs: {url}/docs)

Classify a post with the pretrained starters:

  {curl} {quote(f"{url}/models")} -d {quote(create_model_body)}
  {curl} {quote(f"{url}/classify")} -d {quote(classify_body.replace("example", "forum"))}

Or upload example data, train on it and classify:

  {curl} {quote(f"{url}/models/example/samples")} --data-binary {file_argument}
  {curl} {quote(f"{url}/models/example/train?wait=true")} -X POST
  {curl} {quote(f"{url}/classify")} -d {quote(classify_body)}
"""


def _create_file_atomically(path: Path, text: str) -> None:
    """Create `path` with mode 0600 and the content `text`, unless it exists.

    If several servers start concurrently, one link succeeds and none reads a partial file.
    """
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary_file:
        temporary_file.write(text)
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
        with suppress(FileExistsError):
            os.link(temporary_file.name, path)


def _build_data_directory_error(error: OSError) -> UnavailableError:
    return UnavailableError(
        "data_dir_unusable",
        f"Cannot use {error.filename}: {error.strerror}. BAYESGATE_DATA_DIR must be writable.",
    )
