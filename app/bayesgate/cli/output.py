"""Write tables and progress bars to a terminal, tab-separated lines to a pipe, or JSON."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import click
lazy from rich.box import SIMPLE_HEAD
lazy from rich.console import Console
lazy from rich.progress import Progress
lazy from rich.table import Column, Table
lazy from rich.text import Text

lazy from bayesgate.client.transport import ProgressCallback

_MAX_CELL_CHARS = 300
# Control characters, line and paragraph separators, bidirectional controls and surrogates.
_UNSAFE_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


@dataclass(frozen=True)
class OutputWriter:
    """Writes either JSON or human-readable output.

    If `as_json` is true, only `write_json` writes. Otherwise only the other `write_` methods do.
    """

    as_json: bool

    def write_json(self, value: object) -> None:
        if self.as_json:
            click.echo(escape_control_characters(json.dumps(value, ensure_ascii=False)))

    def write_line(self, text: str) -> None:
        if not self.as_json:
            click.echo(escape_control_characters(text))

    def write_notice(self, text: str) -> None:
        """Write `text` to standard error."""
        if not self.as_json:
            click.echo(escape_control_characters(text), err=True)

    def write_table(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[object]],
        *,
        is_continuation: bool = False,
    ) -> None:
        """Write a table. In a pipe, `is_continuation` omits the header."""
        if self.as_json:
            return
        cell_rows = [[_format_cell(value) for value in row] for row in rows]
        if not sys.stdout.isatty():
            lines = cell_rows if is_continuation else [header, *cell_rows]
            click.echo("".join("\t".join(cells) + "\n" for cells in lines), nl=False)
            return
        columns = (Column(name, overflow="fold") for name in header)
        table = Table(*columns, box=SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for cells in cell_rows:
            # Text objects stop rich from parsing [brackets] as markup and :names: as emoji.
            table.add_row(*(Text(_truncate_cell(cell)) for cell in cells))
        Console().print(table)

    @contextmanager
    def show_progress(self) -> Iterator[ProgressCallback]:
        """Yield a callback that updates a progress bar, if standard error is a terminal."""
        if not sys.stderr.isatty():
            yield lambda stage, fraction: None
            return
        with Progress(console=Console(stderr=True), transient=True) as progress_bar:
            task_id = progress_bar.add_task("", total=1)

            def report_progress(stage: str, fraction: float) -> None:
                progress_bar.update(task_id, description=stage, completed=fraction)

            yield report_progress


def escape_control_characters(text: str) -> str:
    r"""Replace the characters that can control a terminal with escapes such as `\u001b`.

    The escapes are valid in JSON strings, so escaped JSON decodes to the original value.
    """
    return _UNSAFE_CHARACTER_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    return escape_control_characters(str(value))


def _truncate_cell(text: str) -> str:
    return text if len(text) <= _MAX_CELL_CHARS else f"{text[:_MAX_CELL_CHARS]}…"
