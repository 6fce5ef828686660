"""Entry point of `python -m starters DATA`."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import orjson
from numpy.typing import NDArray

from bayesgate import ml
from bayesgate.ml.training.base_model import HeldOutScoreIndex
from bayesgate.starters import (
    CATALOG_FILE,
    DATA_DIRECTORY,
    HELD_OUT_INDEX_FILE,
    HELD_OUT_QUANTIZATION_STEP,
    MODEL_FILE,
)
from starters.augmentation import augment_posts
from starters.catalog import build_catalog
from starters.cross_validation import cross_validate_sources
from starters.embeddings import Embeddings
from starters.false_friends import generate_false_friend_posts
from starters.sources import Post, read_posts
from starters.training import TrainedStarters, train_starters
from starters.training_set import TrainingSet, build_training_set
from starters.word_lists import generate_word_list_posts


@click.command()
@click.argument(
    "data_directory", metavar="DATA", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--trial",
    "cross_validate",
    is_flag=True,
    help="Report leave-one-source-out metrics instead of writing the starters.",
)
def main(data_directory: Path, cross_validate: bool) -> None:
    """Build the starters from the public datasets in DATA. The build is reproducible."""
    training_set = load_training_set(data_directory)
    if cross_validate:
        for line in cross_validate_sources(training_set):
            click.echo(line)
        return
    write_starters(train_starters(training_set), training_set.posts, data_directory, DATA_DIRECTORY)


def load_training_set(data_directory: Path) -> TrainingSet:
    """Read every source, add the posts derived from them, and vectorize all."""
    embeddings = Embeddings.download()
    posts = list(read_posts(data_directory))
    derived_posts = [
        *(post._replace(original_index=index) for post, index in augment_posts(posts)),
        *generate_word_list_posts(posts),
        *generate_false_friend_posts(posts),
        *embeddings.generate_word_posts(posts),
    ]
    return build_training_set(posts + derived_posts, embeddings)


def write_starters(
    trained: TrainedStarters, posts: Sequence[Post], data_directory: Path, output_directory: Path
) -> None:
    """Write the model file, the held-out index and the catalog, and print each starter's AUCs."""
    classifier, held_out_index = trained
    model_bytes = ml.serialize_classifier(classifier, half_precision=True)
    (output_directory / MODEL_FILE).write_bytes(model_bytes)
    _write_held_out_index(held_out_index, output_directory / HELD_OUT_INDEX_FILE)

    # Evaluate the deserialized classifier, so that the metrics include half-precision rounding.
    stored_classifier = ml.deserialize_classifier(model_bytes)
    entries = build_catalog(stored_classifier, posts, data_directory)
    catalog = {"digest": ml.compute_digest(model_bytes), "starters": entries}
    json_options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    (output_directory / CATALOG_FILE).write_bytes(orjson.dumps(catalog, option=json_options))
    for entry in entries:
        click.echo(f"{entry.name}: AUC {entry.figures}")


def _write_held_out_index(index: HeldOutScoreIndex, output_path: Path) -> None:
    """Write `index` as an .npz archive, with delta-encoded fingerprints and quantized scores."""
    arrays = {
        "gaps": np.diff(index.fingerprints, prepend=np.uint32(0)),
        "scores": _quantize_scores(index.scores),
        "lifts": _quantize_scores(index.window_excess),
    }
    with zipfile.ZipFile(output_path, "w") as archive:
        for name, array in arrays.items():
            buffer = io.BytesIO()
            np.save(buffer, array)
            # ZipInfo's default timestamp is constant, which keeps the build reproducible.
            member = zipfile.ZipInfo(f"{name}.npy")
            archive.writestr(member, buffer.getvalue(), zipfile.ZIP_DEFLATED)


def _quantize_scores(scores: NDArray[np.floating]) -> NDArray[np.int8]:
    """Quantize `scores`, of shape (n_posts, n_labels), to shape (n_labels, n_posts)."""
    steps = np.rint(scores.T / HELD_OUT_QUANTIZATION_STEP)
    return np.ascontiguousarray(steps.clip(-127, 127), np.int8)


if __name__ == "__main__":
    main()
