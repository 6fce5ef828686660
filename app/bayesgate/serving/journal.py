"""A write-ahead journal on local disk, shared by all processes with the same data directory.

Requests append records to `{model id}.active`. A loader renames that file to a sealed segment,
commits its records to the database and deletes it. An appended record is in the kernel's page
cache, so it survives the death of every process. File locks end with their process, so there is
no separate recovery: any loader takes over whatever files it finds.

A record is a newline followed by a JSON array. A torn record is therefore invalid JSON, and does
not affect the next one.
"""

import fcntl
import logging
import os
import secrets
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import orjson

from bayesgate.db.engine import Database
from bayesgate.db.repositories import journal_state
from bayesgate.settings import Settings

_APPEND_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT
_APPEND_ATTEMPTS = 5
_CHUNK_BYTES = 2**19  # Bounds the memory and the lock time of one load transaction.

logger = logging.getLogger(__name__)


class Chunk(NamedTuple):
    """Consecutive records of a segment, and the file offset that follows them."""

    records: list[Any]
    end_offset: int
    is_last: bool


class Segment(NamedTuple):
    """A sealed file, named `{model id}.{sealer token}.{segment token}`, under an exclusive lock."""

    sealer_token: str
    token: str
    file: BinaryIO

    def read_chunk(self, offset: int) -> Chunk:
        """Return about _CHUNK_BYTES of the records from `offset` on."""
        self.file.seek(offset)
        data = self.file.read(_CHUNK_BYTES) + self.file.readline()
        records = []
        for line in data.split(b"\n"):
            with suppress(orjson.JSONDecodeError):  # A torn record, which was never acknowledged.
                records.append(orjson.loads(line))
        return Chunk(records, offset + len(data), is_last=len(data) < _CHUNK_BYTES)


class Journal:
    """The journal files of all models of one database."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._root_directory = settings.data_dir.absolute() / "journal"
        self._max_file_bytes = settings.journal_bytes
        self._sealer_token = secrets.token_hex(8)
        self._is_failing = False

    @cached_property
    def directory(self) -> Path:
        """The directory of the files. The first access reads the database."""
        with self._database.begin_read() as connection:
            return self._root_directory / journal_state.get_database_id(connection)

    def append(self, model_id: int, record: tuple[Any, ...]) -> bool:
        """Append `record`. Return False, and log the first such failure, if it was not stored."""
        data = b"\n" + orjson.dumps(record, tuple)  # orjson does not serialize a NamedTuple.
        try:
            self._append_bytes(f"{self.directory}/{model_id}.active", data)
        except OSError as error:
            if not self._is_failing:
                logger.error("Cannot write to the journal, so posts are not queued: %s", error)
            self._is_failing = True
        else:
            self._is_failing = False
        return not self._is_failing

    def list_model_ids(self) -> set[int]:
        """Return the ids of the models that have unloaded records."""
        return {int(path.name.partition(".")[0]) for path in self._list_files()}

    def get_size(self) -> int:
        """Return the total size of the files in bytes."""
        byte_count = 0
        for path in self._list_files():
            with suppress(FileNotFoundError):
                byte_count += path.stat().st_size
        return byte_count

    def iter_segments(self, model_id: int) -> Generator[Segment]:
        """Yield the model's leftover segment, if any, then seal and yield its active file.

        A segment is deleted when the caller resumes the iterator, which acknowledges its records.
        One caller iterates at a time, so a model has at most one sealed segment.
        """
        with self._lock_directory():
            for path in self._list_files(f"{model_id}.*.*"):
                yield from _consume_segment(path)
            sealed_path = self.directory / f"{model_id}.{self._sealer_token}.{secrets.token_hex(8)}"
            try:
                (self.directory / f"{model_id}.active").rename(sealed_path)
            except FileNotFoundError:
                return
            yield from _consume_segment(sealed_path)

    def sync_files(self) -> None:
        """Flush the files to disk, so that records also survive a power failure."""
        for path in [*self._list_files(), self.directory]:
            with suppress(OSError), _open_descriptor(path) as descriptor:
                os.fsync(descriptor)

    def _append_bytes(self, path: str, data: bytes) -> None:
        """Write `data` to a file that no loader has finished reading, or raise OSError."""
        for _ in range(_APPEND_ATTEMPTS):
            try:
                descriptor = os.open(path, _APPEND_FLAGS, 0o600)
            except FileNotFoundError:
                self._root_directory.mkdir(0o700, parents=True, exist_ok=True)
                self.directory.mkdir(0o700, exist_ok=True)
                continue
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                status = os.fstat(descriptor)
                if status.st_nlink == 0:
                    continue  # The file was sealed, loaded and deleted after it was opened.
                if status.st_size + len(data) > self._max_file_bytes:
                    raise OSError(f"it has reached BAYESGATE_JOURNAL_BYTES={self._max_file_bytes}")
                if os.write(descriptor, data) < len(data):
                    raise OSError("the disk is full")
                return
            except BlockingIOError:
                continue  # The file was sealed after it was opened, and is being loaded.
            finally:
                os.close(descriptor)
        raise OSError(f"its file was replaced {_APPEND_ATTEMPTS} times during one append")

    def _list_files(self, pattern: str = "[0-9]*.*") -> list[Path]:
        return list(self.directory.glob(pattern))

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        with _open_descriptor(self.directory) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield


def _consume_segment(path: Path) -> Iterator[Segment]:
    """Yield the segment at `path` once no append to it is in progress, then delete it."""
    _, sealer_token, token = path.name.split(".")
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield Segment(sealer_token, token, file)
        path.unlink()


@contextmanager
def _open_descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
