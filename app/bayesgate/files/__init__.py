"""Parses files into samples and exports samples to files, without HTTP or database access."""

from bayesgate.files.exports import write_csv, write_jsonl
from bayesgate.files.formats.detection import is_compressed
from bayesgate.files.options import ReadOptions
from bayesgate.files.reader import SampleReader, read_column_names, read_inputs, read_samples
from bayesgate.files.records import convert_record

__all__ = [
    "ReadOptions",
    "SampleReader",
    "convert_record",
    "is_compressed",
    "read_column_names",
    "read_inputs",
    "read_samples",
    "write_csv",
    "write_jsonl",
]
