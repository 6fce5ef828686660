"""Helpers that build in-memory files and parse them as an upload does."""

import io
from pathlib import Path

import openpyxl
import pytest

from bayesgate.errors import BayesgateError
from bayesgate.files import ReadOptions, read_samples
from bayesgate.settings import Settings

INPUT_DIRECTORY = Path(__file__).parents[1] / "files" / "inputs"
LABELLED_POSTS = [
    ("Cheap watches for sale, message me now", "spam"),
    ("The bus was late again this morning", "ok"),
    ("Win a free phone by clicking my page", "spam"),
    ("I baked bread with rye flour today", "ok"),
    ("Earn money fast from your sofa", "spam"),
    ("Our choir meets on Tuesday evening", "ok"),
]


def load_input_file(name):
    """Return the bytes of a synthetic input file. Most of them contain `LABELLED_POSTS`."""
    return (INPUT_DIRECTORY / name).read_bytes()


def read_file(data, *, model_schema=None, limits=None, **options):
    """Parse `data`, and return the exhausted reader and the list of samples."""
    file = io.BytesIO(data.encode() if isinstance(data, str) else data)
    reader = read_samples(file, ReadOptions(**options), limits or Settings(), model_schema)
    return reader, list(reader)


def read_posts(data, **options):
    return [(sample.input["text"], sample.label) for sample in read_file(data, **options)[1]]


def read_vectors(data, **options):
    return [(sample.input["features"], sample.label) for sample in read_file(data, **options)[1]]


def capture_read_error(data, **options):
    with pytest.raises(BayesgateError) as exception_info:
        read_file(data, **options)
    return exception_info.value


def capture_remedies(data, **options):
    return {
        remedy.option: remedy.choices for remedy in capture_read_error(data, **options).remedies
    }


def serialize_workbook(workbook):
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()


def build_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    return workbook
