"""Entry points for uploading a file of samples and listing past uploads."""

import os
from typing import BinaryIO

from bayesgate.db.repositories import batches, models
from bayesgate.domain.inputs import InputSchema
from bayesgate.domain.pagination import Page, PageRequest
from bayesgate.domain.samples import Upload, UploadReceipt
from bayesgate.files import ReadOptions, SampleReader, is_compressed, read_samples
from bayesgate.services import transactions
from bayesgate.services.context import Context
from bayesgate.services.ingestion.pipeline import UploadRequest, ingest_file
from bayesgate.services.ingestion.worker_process import ingest_in_subprocess
from bayesgate.settings import MB

SUBPROCESS_THRESHOLD_BYTES = 2 * MB  # A smaller file is stored faster than a subprocess starts.
_ASSUMED_COMPRESSION_RATIO = 50


def upload_samples(context: Context, request: UploadRequest, file: BinaryIO) -> UploadReceipt:
    """Store the samples of the seekable `file`, and return the receipt.

    A large or compressed `file` is passed to a subprocess, so it must have a file descriptor.
    """
    models.validate_model_name(request.model_name)
    estimated_bytes = file.seek(0, os.SEEK_END)
    if is_compressed(file):
        estimated_bytes *= _ASSUMED_COMPRESSION_RATIO
    if estimated_bytes < SUBPROCESS_THRESHOLD_BYTES:
        receipt = ingest_file(context.database, context.settings, request, file)
    else:
        with context.large_upload_lock:
            receipt = ingest_in_subprocess(context.settings, request, file)
    transactions.publish_changes(context)
    return receipt


def read_labelled_file(
    context: Context, file: BinaryIO, options: ReadOptions, model_schema: InputSchema
) -> SampleReader:
    """Return a reader that maps the samples of `file` to `model_schema` without storing them."""
    return read_samples(file, options, context.settings, model_schema)


def list_uploads(context: Context, model_name: str, page_request: PageRequest) -> Page[Upload]:
    """Return a page of the model's uploads that have not been undone, newest first."""
    with context.database.begin_read() as connection:
        model = models.get_model(connection, model_name)
        return batches.list_uploads(connection, model.id, page_request)
