"""Stores the samples of a file atomically.

The file is read in chunks. Each chunk is staged in a short transaction, invisible to readers, and
the last transaction publishes all of them. This bounds both lock hold time and memory use.
"""

import hashlib
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO

from sqlalchemy import Connection

from bayesgate.db.bulk import yield_write_lock
from bayesgate.db.engine import Database
from bayesgate.db.repositories import audit_log, batches, datasets, models
from bayesgate.db.repositories.sample_writer import SampleWriter
from bayesgate.domain.history import AuditLogEntry
from bayesgate.domain.inputs import MAX_NAME_LENGTH, InputSchema, Sample
from bayesgate.domain.label_sets import count_labels, list_members, split_labels
from bayesgate.domain.registry import Model
from bayesgate.domain.samples import UploadReceipt, attach_column_names
from bayesgate.domain.text import clean_text
from bayesgate.errors import ConflictError, UnavailableError
from bayesgate.files import ReadOptions, read_samples
from bayesgate.services.ingestion import staging, validation
from bayesgate.services.ingestion.deduplication import ChangeSet, Chunk, Deduplicator, read_chunk
from bayesgate.settings import MB, Settings

_PREVIEW_ROWS = 10


@dataclass(frozen=True, slots=True)
class UploadRequest:
    model_name: str
    options: ReadOptions
    dry_run: bool = False
    idempotency_key: str | None = None
    file_name: str | None = None
    actor: str | None = None
    require_new_model: bool = False  # Fail if the model already exists.
    min_labels: int = 1  # Applies only if the upload creates the model.
    require_known_labels: bool = False  # A model that began from starters always requires it.


class _ConcurrentUploadError(Exception):
    """Another upload changed the input schema or used the idempotency key; retry from the start."""


def ingest_file(
    database: Database, settings: Settings, request: UploadRequest, file: BinaryIO
) -> UploadReceipt:
    """Store the samples of `file`, or return the stored receipt for a repeated idempotency key."""
    fingerprint = _compute_fingerprint(request, file)
    while True:
        model_schema = None
        options = request.options
        with database.begin_read() as connection:
            if model := models.find_model(connection, request.model_name):
                if receipt := _find_previous_receipt(connection, model, request, fingerprint):
                    return receipt
                if not request.require_new_model:
                    model_schema = datasets.get_input_schema(connection, model)
                    multi_label = datasets.get_multi_label(connection, model)
                    options = validation.apply_label_mode(options, model.name, multi_label)
        file.seek(0)
        with suppress(_ConcurrentUploadError):
            attempt = _UploadAttempt(
                database,
                settings,
                replace(request, options=options),
                fingerprint,
                model_schema,
                file,
            )
            return attempt.store_samples()


class _UploadAttempt:
    """One pass over a file, parsed against the input schema that the model had at its start."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        request: UploadRequest,
        fingerprint: str | None,
        model_schema: InputSchema | None,
        file: BinaryIO,
    ) -> None:
        self._database = database
        self._request = request
        self._fingerprint = fingerprint
        self._initial_schema = model_schema
        self._reader = read_samples(file, request.options, settings, model_schema)
        self._upload_id = secrets.token_hex(6)
        self._deduplicator = Deduplicator(
            self._upload_id,
            replace_by_id=request.options.id_column is not None,
            max_labels=settings.max_labels,
        )
        self._preview_samples: list[Sample] = []
        self._is_new_model = False
        self._allowed_labels: list[str] = []  # If empty, any label is allowed.
        self._has_staged_rows = False  # Whether committed, unpublished rows are in the database.

    def store_samples(self) -> UploadReceipt:
        """Stage and publish every chunk. After a failure or a dry run, discard the staged rows."""
        read_next_chunk = partial(read_chunk, iter(self._reader), self._reader.schema.posts)
        chunk = read_next_chunk()
        self._preview_samples = chunk.samples[:_PREVIEW_ROWS]
        try:
            with ThreadPoolExecutor(1) as executor:
                while not chunk.is_last:
                    with self._open_writer() as writer:
                        changes = self._plan_changes(writer, chunk)
                        # Parse the next chunk while the database writes this one.
                        next_chunk_future = executor.submit(read_next_chunk)
                        changes.write_rows()
                        writer.save_derived_state()
                        batches.set_staging_heartbeat(
                            writer.connection, writer.model_id, time.time()
                        )
                    self._has_staged_rows = True
                    yield_write_lock(self._database)
                    chunk = next_chunk_future.result()
            with self._open_writer(dry_run=self._request.dry_run) as writer:
                self._plan_changes(writer, chunk).write_rows()
                receipt = self._publish_upload(writer)
            if not self._request.dry_run:
                self._has_staged_rows = False
            return receipt
        finally:
            if self._has_staged_rows:
                with suppress(UnavailableError):  # The background cleanup then discards them.
                    staging.discard_upload(
                        self._database, self._request.model_name, self._upload_id
                    )

    @contextmanager
    def _open_writer(self, *, dry_run: bool = False) -> Iterator[SampleWriter]:
        """Open a staging transaction, and check that the upload's preconditions still hold."""
        request = self._request
        with staging.open_staging_transaction(
            self._database,
            request.model_name,
            self._upload_id,
            has_staged_rows=self._has_staged_rows,
        ) as transaction:
            connection = transaction.connection
            model = transaction.model
            self._is_new_model = transaction.is_new_model
            if _find_previous_receipt(connection, model, request, self._fingerprint):
                raise _ConcurrentUploadError
            if request.require_new_model and not self._is_new_model:
                raise validation.build_model_exists_error(model.name)
            current_schema = datasets.get_input_schema(connection, model)
            if current_schema not in (self._initial_schema, self._reader.schema):
                raise _ConcurrentUploadError
            if request.require_known_labels:
                self._allowed_labels = validation.list_model_labels(connection, model)
            else:
                self._allowed_labels = validation.get_starter_model_labels(connection, model)
            yield SampleWriter(connection, model.id, dry_run=dry_run)

    def _plan_changes(self, writer: SampleWriter, chunk: Chunk) -> ChangeSet:
        if self._allowed_labels:
            file_labels = {
                label for sample in chunk.samples for label in list_members(sample.label)
            }
            mapped_labels = self._request.options.parse_label_map().values()
            validation.require_known_labels(file_labels, self._allowed_labels, mapped_labels)
        return self._deduplicator.plan_changes(writer, chunk)

    def _publish_upload(self, writer: SampleWriter) -> UploadReceipt:
        """Make the staged rows visible and store the receipt. A dry run is rolled back."""
        connection = writer.connection
        request = self._request
        model = models.get_model(connection, request.model_name)
        validation.store_label_mode(connection, model, multi_label=self._reader.multi_label)
        writer.publish_upload()
        receipt = self._build_receipt(count_labels(writer.labels.get_counts()))
        if self._is_new_model:
            validation.require_min_labels(receipt.labels, request.min_labels, receipt.problems)
        if request.dry_run:
            connection.rollback()
            return receipt
        writer.save_derived_state()
        file_name = clean_text(request.file_name or "").strip()[:MAX_NAME_LENGTH] or None
        batches.save_receipt(
            connection,
            writer.model_id,
            receipt,
            idempotency_key=request.idempotency_key,
            fingerprint=self._fingerprint,
            file_name=file_name,
            actor=request.actor,
        )
        entry = AuditLogEntry("upload", request.actor, receipt.added + receipt.updated, file_name)
        audit_log.add_entry(connection, writer.model_id, entry)
        if receipt.labels:
            datasets.set_input_schema(connection, writer.model_id, self._reader.schema)
        return receipt

    def _build_receipt(self, label_counts: dict[str, int]) -> UploadReceipt:
        reader = self._reader
        deduplicator = self._deduplicator
        dry_run = self._request.dry_run
        warnings = list(reader.warnings)
        if deduplicator.outranked_count:
            warnings.append(
                "A moderator's correction takes precedence over "
                f"{deduplicator.outranked_count:,} of these samples. The corrected label is kept, "
                "and they are counted as duplicates."
            )
        return UploadReceipt(
            upload=None if dry_run else self._upload_id,
            received=reader.received_count,
            added=deduplicator.added_count,
            updated=deduplicator.updated_count,
            duplicates=deduplicator.duplicate_count,
            skipped=reader.skipped_count,
            outranked=deduplicator.outranked_count,
            labels=label_counts,
            read_as=reader.read_as,
            problems=reader.problems,
            warnings=warnings,
            dry_run=dry_run,
            preview=list(map(self._build_preview_record, self._preview_samples)) if dry_run else [],
        )

    def _build_preview_record(self, sample: Sample) -> dict[str, Any]:
        item = attach_column_names(sample.input, self._reader.schema)
        record = {"id": sample.id, **item, "label": list_members(sample.label)[0]}
        if self._reader.multi_label:
            record["labels"] = split_labels(sample.label)
        if sample.author:
            record["author"] = sample.author
        if sample.weight:
            record["weight"] = sample.weight
        return record


def _compute_fingerprint(request: UploadRequest, file: BinaryIO) -> str | None:
    """Return the SHA-256 of the read options and `file`, or None without an idempotency key."""
    if request.idempotency_key is None:
        return None
    digest = hashlib.sha256(request.options.model_dump_json(exclude_defaults=True).encode())
    file.seek(0)
    for block in iter(partial(file.read, MB), b""):
        digest.update(block)
    return digest.hexdigest()


def _find_previous_receipt(
    connection: Connection, model: Model, request: UploadRequest, fingerprint: str | None
) -> UploadReceipt | None:
    """Return the receipt of an earlier upload with the same idempotency key, if there is one.

    Raise `ConflictError` if that upload has a different `fingerprint`.
    """
    if request.idempotency_key is None or request.dry_run:
        return None
    upload = batches.find_upload_by_idempotency_key(connection, model.id, request.idempotency_key)
    if upload and upload.fingerprint != fingerprint:
        raise ConflictError(
            "idempotency_key_reused",
            "This Idempotency-Key was already used with a different file or different parameters. "
            "Use a unique key for each upload.",
        )
    return upload.receipt if upload else None
