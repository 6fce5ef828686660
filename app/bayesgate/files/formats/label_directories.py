"""Parses a zip archive that has one directory for each label and one file for each post."""

from collections import Counter
from pathlib import PurePosixPath
from typing import BinaryIO
from zipfile import ZipFile, ZipInfo

from bayesgate.domain.text import format_quoted_list, quote_value
from bayesgate.errors import InvalidError
from bayesgate.files.formats.archives import build_size_limit_error, translate_archive_errors
from bayesgate.files.formats.json_values import DATASET_SPLIT_KEYS
from bayesgate.files.formats.text_file import is_binary
from bayesgate.files.rows import (
    Cells,
    NotASampleError,
    NumberedRows,
    RowError,
    build_option_remedy,
    filter_valid_rows,
    peek_head,
)
from bayesgate.files.tabular.table import Table
from bayesgate.settings import Settings

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".xlsx", ".parquet", ".gz")


def find_dataset_root(members: list[ZipInfo], part: str | None) -> PurePosixPath | None:
    """Return the parent of the label directories, or None if the archive has another layout.

    If there are several, such as `train` and `test`, `part` selects one by its path or name.
    """
    paths = [PurePosixPath(member.filename) for member in members]
    post_paths = [
        path
        for path in paths
        if path.parent.name not in ("", *DATASET_SPLIT_KEYS)
        and path.suffix.lower() not in _TABLE_SUFFIXES
    ]
    directories = dict.fromkeys(path.parent for path in post_paths)
    label_counts = Counter(directory.parent for directory in directories)
    roots = [root for root, label_count in label_counts.items() if label_count > 1]
    if len(post_paths) <= len(directories) or 2 * len(post_paths) <= len(paths):
        return None
    if part is not None:
        roots = [root for root in roots if part.rstrip("/") in (str(root), root.name)]
    if len(roots) > 1:
        names = list(map(str, roots))
        detail = f"Several directories contain label directories: {format_quoted_list(names)}."
        raise InvalidError("ambiguous_part", detail, build_option_remedy("part", names))
    return next(iter(roots), None)


def read_directory_table(
    file: BinaryIO, members: list[ZipInfo], root: PurePosixPath, encoding: str, settings: Settings
) -> Table:
    """Return the `members` under `root` as a table with the columns `text` and `label`."""
    members = [member for member in members if PurePosixPath(member.filename).is_relative_to(root)]
    if sum(member.file_size for member in members) > settings.max_upload_bytes:
        raise build_size_limit_error(settings.max_upload_bytes)

    def iter_rows() -> NumberedRows:
        with translate_archive_errors(), ZipFile(file) as archive:
            for row_number, member in enumerate(members, 1):
                yield row_number, _read_row(archive, member, root, encoding, settings.max_row_chars)

    head, rows = peek_head(iter_rows())
    return Table(["text", "label"], has_header=True, head=filter_valid_rows(head), rows=rows)


def _read_row(
    archive: ZipFile, member: ZipInfo, root: PurePosixPath, encoding: str, max_bytes: int
) -> Cells | RowError:
    name = quote_value(member.filename)
    label, *descendants = PurePosixPath(member.filename).relative_to(root).parts or ("",)
    if not descendants:
        return NotASampleError("no_label", f"The file {name} is not in a label directory.")
    if member.file_size > max_bytes:
        return RowError("row_too_large", f"The file {name} exceeds {max_bytes:,} bytes.")
    with archive.open(member) as stream:
        content = stream.read(max_bytes)
    if is_binary(content):
        return RowError("unsupported_format", f"Not a text or table file: {name}.")
    return [content.decode(encoding, "surrogateescape").removeprefix("\ufeff").strip(), label]
