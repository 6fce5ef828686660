import io
import zipfile

from bayesgate.errors import TooLargeError
from bayesgate.settings import Settings
from tests.support.files import (
    build_workbook,
    capture_read_error,
    read_file,
    read_posts,
    read_vectors,
    serialize_workbook,
)

ROWS = [["text", "label"], ["hello", 1], ["line_x000D_end", True]]
POSTS = [("hello", "1"), ("line\rend", "true")]


def test_only_sheet_with_a_table_is_selected():
    data = serialize_workbook(
        build_workbook(About=[["Read me"]], Data=[["Export"], [], *ROWS], Empty=[])
    )
    assert read_posts(data) == POSTS
    assert read_file(data)[0].read_as["sheet"] == "Data"


def test_several_tables_require_sheet_option():
    data = serialize_workbook(build_workbook(Train=ROWS, Test=ROWS[:2]))
    assert "'Train', 'Test'" in capture_read_error(data).detail
    assert read_posts(data, sheet="test") == read_posts(data, sheet="1") == POSTS[:1]
    assert capture_read_error(data, sheet="Other").code == "unknown_sheet"


def test_table_with_row_and_column_offset_is_parsed():
    rows = [[], [None, None, "x", "wet", "label"], [None, None, 3.125, True, "a"]]
    assert read_vectors(serialize_workbook(build_workbook(Data=rows))) == [([3.125, True], "a")]


def test_cell_at_maximum_address_does_not_pad_other_rows():
    workbook = build_workbook(Data=ROWS)
    workbook["Data"]["XFD1048576"] = "stray"
    assert read_posts(serialize_workbook(workbook)) == POSTS


def test_uncompressed_size_is_checked_before_parsing():
    file = io.BytesIO(serialize_workbook(build_workbook(Data=ROWS)))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(2_000_000))
    error = capture_read_error(file.getvalue(), limits=Settings(max_upload_bytes=1_000_000))
    assert isinstance(error, TooLargeError)


def test_truncated_workbook_is_rejected():
    assert (
        capture_read_error(serialize_workbook(build_workbook(Data=ROWS))[:-200]).code
        == "bad_archive"
    )
