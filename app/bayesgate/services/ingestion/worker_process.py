"""Ingests a large upload in a subprocess.

In a thread, seconds of parsing would compete for the GIL with this process's `/classify` requests.
"""

import gc
import os
import sys
from contextlib import closing
from functools import partial
from typing import BinaryIO

from bayesgate.db.engine import Database
from bayesgate.domain.samples import UploadReceipt
from bayesgate.errors import UnavailableError
from bayesgate.files.subprocess_runner import SubprocessCrashError, call_in_subprocess
from bayesgate.services.ingestion.pipeline import UploadRequest, ingest_file
from bayesgate.settings import Settings


def ingest_in_subprocess(
    settings: Settings, request: UploadRequest, file: BinaryIO
) -> UploadReceipt:
    """Run `ingest_file` in a subprocess. `file` must have a file descriptor."""
    descriptor = file.fileno()
    file.flush()
    try:
        return call_in_subprocess(
            partial(_ingest_from_descriptor, settings, request, descriptor),
            file_descriptors=[descriptor],
        )
    except (SubprocessCrashError, OSError) as error:
        raise UnavailableError(
            "upload_interrupted",
            "The upload subprocess exited unexpectedly, possibly out of memory. Retry the upload.",
        ) from error


def _ingest_from_descriptor(
    settings: Settings, request: UploadRequest, descriptor: int
) -> UploadReceipt:
    gc.set_threshold(1_000_000)  # Rows have no reference cycles, so collections free nothing.
    # The database thread must not wait for the parser thread to release the GIL.
    sys.setswitchinterval(0.0005)
    with closing(Database(settings)) as database, os.fdopen(descriptor, "rb") as file:
        return ingest_file(database, settings, request, file)
