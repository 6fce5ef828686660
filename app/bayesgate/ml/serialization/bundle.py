"""The export format: a version's model file, its base models' files and optional settings."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgate.errors import TooLargeError
from bayesgate.ml.classifier import Classifier
from bayesgate.ml.serialization import container, model_file
from bayesgate.ml.serialization.container import require_valid

MAX_BASE_MODELS = 16  # Each base model adds one vocabulary lookup for every post.
_MAX_MAPPED_WEIGHTS = 500_000_000


class ModelBundle(NamedTuple):
    """An exported version: its model file, its base models' files and optional settings."""

    file: bytes
    bases: dict[str, bytes]  # The base models' files, by digest.
    settings: dict[str, Any] | None = None


class _BundleHeader(container.Header):
    """The header of a bundle. Unlike a plain model file, a bundle has an array named `file`."""

    settings: dict[str, Any] | None = None


def pack_bundle(bundle: ModelBundle) -> bytes:
    """Serialize `bundle`. Without base models or settings, the result is the plain model file."""
    if not bundle.bases and bundle.settings is None:
        return bundle.file
    files = {"file": bundle.file, **bundle.bases}
    arrays = {name: np.frombuffer(data, np.uint8) for name, data in files.items()}
    return container.pack_container({"settings": bundle.settings}, arrays)


def unpack_bundle(data: bytes, max_bytes: int = 512 << 20) -> tuple[ModelBundle, Classifier]:
    """Parse and validate a bundle or a plain model file. Unreferenced base models are dropped."""
    if len(data) > max_bytes:
        detail = f"The model file has {len(data)} bytes; the limit is {max_bytes} bytes."
        raise TooLargeError("too_large", detail)
    embedded_files: dict[str, NDArray[np.uint8]] = {}
    with container.translate_format_errors():
        sections = container.unpack_container(data)
        header = _BundleHeader.model_validate_json(sections.header_json)
        if "file" in header.arrays:
            embedded_files = container.read_arrays(header, sections.array_data, lambda _: "u1")
    version_file = embedded_files["file"].tobytes() if embedded_files else data
    base_files: dict[str, bytes] = {}
    classifier = _deserialize_with_bases(version_file, embedded_files, base_files)
    return ModelBundle(version_file, base_files, header.settings), classifier


def _deserialize_with_bases(
    data: bytes, embedded_files: dict[str, NDArray[np.uint8]], base_files: dict[str, bytes]
) -> Classifier:
    """Deserialize `data` recursively, adding the file of each base model to `base_files`.

    A recursive closure would be a reference cycle, and retain the files until garbage collection.
    """

    def load_base(digest: str) -> Classifier:
        require_valid(digest in embedded_files, f"base model {digest} is missing")
        require_valid(
            len(base_files) < MAX_BASE_MODELS,
            f"it has too many base models, expected at most {MAX_BASE_MODELS}",
        )
        base_file = embedded_files[digest].tobytes()
        actual_digest = model_file.compute_digest(base_file)
        require_valid(
            actual_digest == digest, f"a base model has digest {actual_digest}, expected {digest}"
        )
        base_files[digest] = base_file
        return _deserialize_with_bases(base_file, embedded_files, base_files)

    classifier = model_file.deserialize_classifier(data, load_base)
    # Base model weights are mapped to the version's labels, so a small file can need much memory.
    base_row_count = sum(
        len(source.weights) for base in classifier.bases for source in base.classifier.sources
    )
    mapped_weight_count = base_row_count * len(classifier.labels)
    if mapped_weight_count > _MAX_MAPPED_WEIGHTS:
        raise container.build_format_error(
            f"it has too many labels for its base models, which would need "
            f"{mapped_weight_count:,} weights, expected at most {_MAX_MAPPED_WEIGHTS:,}"
        )
    return classifier
