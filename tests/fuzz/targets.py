"""Fuzz targets. Each accepts arbitrary bytes, and raises only if it finds a bug."""

import functools
import io
import math
import zipfile
from contextlib import suppress
from dataclasses import replace
from itertools import cycle

import numpy as np
import orjson

from bayesgate import ml
from bayesgate.domain.inputs import InputSchema, Sample
from bayesgate.domain.options import TrainOptions
from bayesgate.domain.policy import Policy
from bayesgate.domain.text import clean_text
from bayesgate.errors import BayesgateError, InvalidError
from bayesgate.features.rule_compiler import CompiledRules
from bayesgate.files import write_csv, write_jsonl
from bayesgate.ml.scoring import ScoringOptions
from bayesgate.resources import get_resource_directory
from bayesgate.settings import Settings
from tests.features.lookup_helpers import DISPLAYED_VARIANTS
from tests.fuzz.mutation import DataProvider, append_checksum, mutate_model_file
from tests.support.api import SPAM, make_posts
from tests.support.classifiers import create_imported_candidate
from tests.support.files import INPUT_DIRECTORY, build_workbook, read_file, serialize_workbook

# Compiled kernels give no coverage feedback, so their special cases are listed explicitly.
TEXT_FRAGMENTS = (
    *" .-*!@$<>&#;/'\n\0aAeux017",
    *"\u200b\u00ad\u0301\u200d\ufe0f\ufdfa\ufb03\u0435\u03bf\u1100\u1161\u11a8\u0e33\U0010ffff",
    *"加群這ｆᴀ𝐚ßİ㍿…👍🏽🇫",
    *["www.", "http://", "a.b", "&amp;", "&#128514;", "&#x", "&#9999999", "&nbsp", "<br>", "<b "],
    *["<!--", "-->", "</", "<a href='", "[b]", "s.t.u.p.i.d", "c h e a p", "ch34p", "p1lls", "ooo"],
    *["cheap", "casino chips", "garden photos", "garden ", "c**ap", "fr\u0435\u0435", "@name"],
    *["**", "_", "](", "![", ")", "[url=", "]", "<p hidden>", "</p>", "<img src=", '"', ">"],
    *["五五五", "土立土及", "垃圾", "laji", "바~보", "ㅂ보", "SINIR", "gay ", "people "],
    *[
        "\n> ",
        "[quote]",
        "[/quote]",
        "<code>",
        "`",
        "```",
        "~~~",
        "\n-- \n",
        "\n\n    ",
        "\t",
        "u/",
    ],
    *["data:a/b;base64,", "\u202e", "\u202c", "&#8238;", "ι∂ισт", "🇮🇩🇮"],
)
_MODEL_SCHEMAS = (
    None,
    None,
    InputSchema(True),
    InputSchema(False, ("a", "b")),
    InputSchema(True, ("0",)),
)
_READ_OPTIONS = (
    *[{}] * 4,
    {"on_error": "skip"},
    {"header": False, "label_column": "0"},
    {"text_column": "0", "feature_columns": ["1"]},
    {"cutoff": 0.5, "part": "train", "several_labels": "majority"},
    {"delimiter": ";", "decimal": "comma"},
)
_SMALL_LIMITS = Settings(max_post_chars=1000, max_upload_bytes=2**20, max_labels=20, max_columns=50)


def fuzz_tokenizer(data):
    """Check that any text can be scored, explained with valid offsets, and used for training."""
    generated_text = "".join(TEXT_FRAGMENTS[byte % len(TEXT_FRAGMENTS)] for byte in data)
    for text in (generated_text, clean_text(data.decode(errors="replace"))):
        for classifier in _train_classifiers()[:2]:
            _check_prediction(classifier, {"tokens": clean_text(text).split(" ")})
            for entry in _check_prediction(classifier, {"text": text})["evidence"]:
                if entry.get("start") is not None:
                    assert 0 <= entry["start"] <= entry["end"] <= len(text), entry
            vocabulary = classifier.sources[0].vocabulary
            ignore_rules = [(generated_text[:4], False, "ignore"), ("a.b", True, "ignore")]
            rules = CompiledRules(
                vocabulary.packed_tables, [*ignore_rules, ("cheap", False, "block")]
            )
            vocabulary.look_up_terms([{"text": text}], variants=DISPLAYED_VARIANTS, rules=rules)
    if len(data) % 16 == 1:  # Training is about 100 times slower than scoring.
        texts = [generated_text, generated_text[::-1], generated_text[1:], "plain words"]
        samples = [
            Sample({"text": clean_text(text)}, label)
            for text, label in zip(texts, cycle("ab"), strict=False)
        ]
        with suppress(InvalidError):
            ml.train_classifier(
                samples, InputSchema(True), TrainOptions(neutral_terms=[generated_text[:9]])
            )


def fuzz_uploads(data):
    """Check that any file is rejected, or yields consistent counts and exportable samples."""
    provider = DataProvider(data)
    model_schema = provider.pick_value(_MODEL_SCHEMAS)
    options = provider.pick_value(_READ_OPTIONS)
    member_selector = provider.consume_int(256)
    file = provider.get_remaining_bytes()
    if member_selector >= 240:
        # Mutate one member: zip checksums would reject almost any mutation of a whole workbook.
        file = _build_workbook_with_member(member_selector - 240, file)
    with suppress(BayesgateError):
        reader, samples = read_file(
            file, model_schema=model_schema, limits=_SMALL_LIMITS, **options
        )
        assert reader.received_count == len(samples) + reader.skipped_count
        orjson.dumps([reader.read_as, reader.problems, reader.warnings])
        for write_export in (write_csv, write_jsonl):
            b"".join(write_export(samples, reader.schema))


def fuzz_model_file(data):
    """Check that a mutated model file with a valid checksum is rejected or is safe to use."""
    provider = DataProvider(data)
    try:
        _, classifier = ml.unpack_bundle(build_mutated_export(provider))
    except BayesgateError:
        return
    post = (
        {"text": "".join(TEXT_FRAGMENTS) + " ".join(TEXT_FRAGMENTS)}
        if classifier.input_schema.posts
        else {}
    )
    for value in (0, 3, 1e300, -1e300, "b", None):
        features = [value] * len(classifier.input_schema.columns)
        with suppress(InvalidError):
            _check_prediction(classifier, post | ({"features": features} if features else {}))
    orjson.dumps(ml.select_thresholds(classifier, Policy(flag=classifier.labels[:1])).report)


def build_mutated_export(provider):
    """Return a mutated model file, or a bundle whose version or base model is mutated."""
    if provider.consume_int(3) < 2:
        return mutate_model_file(provider.pick_value(build_model_files()), provider)
    file, base_file = provider.pick_value(_build_fine_tuned_files())
    if provider.consume_int(2):
        file = mutate_model_file(file, provider)
    else:
        digest = ml.compute_digest(base_file)
        base_file = mutate_model_file(base_file, provider)
        file = append_checksum(
            file[:-4].replace(digest.encode(), ml.compute_digest(base_file).encode())
        )
    return ml.pack_bundle(ml.ModelBundle(file, {ml.compute_digest(base_file): base_file}))


def is_bounds_checking_enabled():
    """Return whether the scoring kernel, which may be cached, raises on an out-of-bounds row."""
    source = _train_classifiers()[0].sources[0]
    try:
        # The slice is a view, so an unchecked read stays inside the original allocation.
        replace(source, weights=source.weights[:1]).compute_scores(
            [{"text": SPAM}], ScoringOptions()
        )
    except IndexError:
        return True
    return False


def build_upload_seeds():
    files = [
        path.read_bytes()[:600] for path in sorted(get_resource_directory("examples").glob("*.*"))
    ]
    files += [b'{"samples": [{"id": 1, "text": "a", "features": {"a": 1.5}, "label": true}]}']
    files += ["內容;標籤\r\n你好;正常\r\n".encode(name) for name in ("big5", "utf-16")]
    files += [
        path.read_bytes() for path in sorted(INPUT_DIRECTORY.iterdir()) if path.suffix != ".parquet"
    ]
    members = [
        bytes([0, 0, 240 + index]) + xml
        for index, xml in enumerate(_build_workbook_members().values())
    ]
    return [bytes(3) + file for file in files] + members


def _check_prediction(classifier, item):
    probabilities = classifier.predict([item]).probabilities
    assert np.isfinite(probabilities).all() and math.isclose(probabilities.sum(), 1), probabilities
    [explanation] = classifier.explain([item], classifier.compute_scores([item]))
    assert explanation["label"] == classifier.labels[probabilities.argmax()]
    return explanation


@functools.cache
def _train_classifiers():
    text_samples = [Sample({"text": post["text"]}, post["label"]) for post in make_posts()[::4]]
    text_samples += [
        Sample({"text": clean_text(" ".join(TEXT_FRAGMENTS))}, label) for label in ("ham", "other")
    ]
    feature_samples = [
        Sample({"features": [index, "abc"[index % 3]]}, "xy"[index > 20]) for index in range(40)
    ]
    mixed_samples = [
        text_sample._replace(input=text_sample.input | feature_sample.input)
        for text_sample, feature_sample in zip(text_samples, cycle(feature_samples))
    ]
    columns = ("size", "kind")
    training_cases = [
        (text_samples, InputSchema(True), TrainOptions(neutral_terms=["garden photos", "bread"])),
        (text_samples, InputSchema(True), TrainOptions(algorithm="bernoulli")),
        (mixed_samples, InputSchema(True, columns), TrainOptions()),
        (feature_samples, InputSchema(False, columns), TrainOptions()),
        (feature_samples, InputSchema(False, columns), TrainOptions(algorithm="mixed")),
    ]
    return [ml.train_classifier(*arguments).classifier for arguments in training_cases]


@functools.cache
def build_model_files():
    return [ml.serialize_classifier(classifier) for classifier in _train_classifiers()]


@functools.cache
def _build_fine_tuned_files():
    """Return a (fine-tuned model file, base model file) pair for each classifier."""
    file_pairs = []
    for base_classifier, base_file in zip(_train_classifiers(), build_model_files(), strict=True):
        item = {"text": SPAM} if base_classifier.input_schema.posts else {}
        item |= {"features": [1, "a"]} if base_classifier.input_schema.columns else {}
        samples = [Sample(item, "new", corrected=True)]
        training_result = ml.train_classifier(
            samples,
            base_classifier.input_schema,
            TrainOptions(),
            create_imported_candidate(base_classifier),
        )
        file_pairs.append((ml.serialize_classifier(training_result.classifier), base_file))
    return file_pairs


@functools.cache
def _build_workbook_members():
    rows = [["text", "a", "label"], ["hello there", 1.5, "ok"], ["buy pills", True, "spam"]]
    with zipfile.ZipFile(io.BytesIO(serialize_workbook(build_workbook(Data=rows)))) as archive:
        names = (name for name in archive.namelist() if not name.startswith("xl/theme"))
        return {name: archive.read(name) for name in names}


def _build_workbook_with_member(member_index, content):
    members = _build_workbook_members()
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for index, (name, original_content) in enumerate(members.items()):
            archive.writestr(
                name, content if index == member_index % len(members) else original_content
            )
    return file.getvalue()


TARGETS = {"tokenizer": fuzz_tokenizer, "uploads": fuzz_uploads, "model_file": fuzz_model_file}
