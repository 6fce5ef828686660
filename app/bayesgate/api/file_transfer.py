"""Streaming of file uploads to disk and of sample exports to the client."""

import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Annotated, BinaryIO, Literal
from urllib.parse import quote

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from bayesgate.api.request_body import iter_body_chunks
from bayesgate.domain.samples import SampleFilter
from bayesgate.errors import InvalidError
from bayesgate.files.temporary import open_temporary_file, translate_disk_errors
from bayesgate.services.context import Context
from bayesgate.services.samples import queries

EXPORT_MEDIA_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/x-ndjson"}
_EXPORT_CHUNK_BYTES = 2**18
_MAX_PART_HEADER_BYTES = 4096


async def _open_exit_stack() -> AsyncIterator[ExitStack]:
    """Yield a stack that is closed after the response ends, even if the client disconnects."""
    with ExitStack() as exit_stack:
        yield exit_stack


ResponseExitStack = Annotated[ExitStack, Depends(_open_exit_stack)]


def format_content_disposition(file_name: str) -> str:
    """Return the Content-Disposition value for a download named `file_name`."""
    return f"attachment; filename*=UTF-8''{quote(file_name)}"


def build_export_response(
    context: Context,
    model_name: str,
    sample_filter: SampleFilter,
    file_format: Literal["csv", "jsonl"],
    exit_stack: ExitStack,
) -> StreamingResponse:
    """Export the matching samples to a temporary file, which `exit_stack` closes, and stream it."""
    file = exit_stack.enter_context(
        queries.export_samples(context, model_name, sample_filter, file_format)
    )
    headers = {
        "Content-Disposition": format_content_disposition(f"{model_name}.{file_format}"),
        # HTTP/1.0 clients do not support chunked transfer encoding.
        "Content-Length": str(os.fstat(file.fileno()).st_size),
    }
    chunks = iter(partial(file.read, _EXPORT_CHUNK_BYTES), b"")
    return StreamingResponse(chunks, media_type=EXPORT_MEDIA_TYPES[file_format], headers=headers)


@asynccontextmanager
async def spool_upload(request: Request, context: Context) -> AsyncIterator[BinaryIO]:
    """Write a raw or multipart upload to a temporary file, and yield the file at offset 0.

    Set `request.state.file_name` to the multipart file name, or to None if there is none.
    """
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    boundary = parameters.get(b"boundary") if media_type == b"multipart/form-data" else None
    with open_temporary_file() as file:
        try:
            part_writer = _MultipartFileWriter(boundary, file) if boundary else None
            with translate_disk_errors():
                async for chunk in iter_body_chunks(request, context.settings.max_upload_bytes):
                    await run_in_threadpool((part_writer or file).write, chunk)
                file.seek(0)
        except FormParserError:
            raise _build_form_error("The multipart body is malformed.") from None
        if part_writer and not part_writer.is_complete:
            raise _build_form_error("The multipart body contains no complete file.")
        request.state.file_name = part_writer.file_name if part_writer else None
        yield file


class _MultipartFileWriter:
    """Parses a multipart body incrementally and writes its only part to a file."""

    def __init__(self, boundary: bytes, file: BinaryIO) -> None:
        self._file = file
        self._part_count = 0
        self._header_values = b""  # Separated by newlines.
        self.is_complete = False
        self.write = MultipartParser(
            boundary,
            {
                "on_part_begin": self._begin_part,
                "on_header_value": self._append_header_value,
                "on_header_end": lambda: self._append_header_value(b"\n", 0, 1),
                "on_part_data": self._write_part_data,
                "on_end": self._finish_body,
            },
        ).write

    @property
    def file_name(self) -> str | None:
        for header_value in self._header_values.splitlines():
            _, parameters = parse_options_header(header_value)
            if encoded_name := parameters.get(b"filename"):
                return encoded_name.decode(errors="replace")
        return None

    def _append_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_values = (self._header_values + data[start:end])[:_MAX_PART_HEADER_BYTES]

    def _begin_part(self) -> None:
        self._part_count += 1
        # If extra fields were ignored, `-F dry_run=true` would store the file.
        if self._part_count > 1:
            raise _build_form_error(
                "The form has more than one field; pass options as URL query parameters."
            )

    def _write_part_data(self, data: bytes, start: int, end: int) -> None:
        self._file.write(data[start:end])

    def _finish_body(self) -> None:
        self.is_complete = self._part_count == 1


def _build_form_error(cause: str) -> InvalidError:
    return InvalidError("invalid_form", f"{cause} Send one file, as `curl -F file=@PATH` does.")
