import pytest

from bayesgate.settings import Settings
from tests.support.files import capture_read_error, read_file, read_posts, read_vectors

POSTS = [("Nice post, thank you", "ok"), ("Buy cheap pills now", "spam"), ("See you there", "ok")]
CSV_BODY = '"Nice post, thank you",ok\nBuy cheap pills now,spam\nSee you there,ok\n'
STANDARD_CSV = "text,label\n" + CSV_BODY
LAYOUTS = {
    "no header": CSV_BODY,
    "crlf": STANDARD_CSV.replace("\n", "\r\n"),
    "cr": STANDARD_CSV.replace("\n", "\r"),
    "blank rows": STANDARD_CSV.replace("\n", "\n\n  \n,\n"),
    "title": "Forum export\n\n" + STANDARD_CSV,
    "notes": "Exported by,admin\nRows,3\n\n" + STANDARD_CSV,
    "header case": " TEXT , Label \n" + CSV_BODY,
    "excel sep directive": "sep=,\n" + STANDARD_CSV,
    "trailing delimiter": STANDARD_CSV.replace("\n", ",\n"),
    "padded": "label, text\n" + "".join(f'{label}, "{text}"\n' for text, label in POSTS),
    "unquoted comma": STANDARD_CSV.replace('"', ""),
    "unquoted comma in last column": "label,text,,\n"
    + "".join(f"{label},{text}\n" for text, label in POSTS),
    "unquoted comma without header": "".join(f"{label},{text}\n" for text, label in POSTS),
    "semicolons": "text;label\n" + "".join(f"{text};{label}\n" for text, label in POSTS),
    "tabs": "".join(f"{label}\t{text}\n" for text, label in POSTS),
    "pipes": "".join(f"{text}|{label}\n" for text, label in POSTS),
    "write.table": '"text" "label"\n'
    + "".join(f'"{index}" "{text}" "{label}"\n' for index, (text, label) in enumerate(POSTS)),
    "row names": "text,label\n"
    + "".join(f'{index},"{text}",{label}\n' for index, (text, label) in enumerate(POSTS)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_all_layouts_yield_identical_posts(layout):
    assert read_posts(LAYOUTS[layout]) == POSTS


@pytest.mark.parametrize("prefix", ["Forum export\nv2,v1\n", "0,1\n"])
def test_nonstandard_header_is_detected_from_column_values(prefix):
    assert read_posts(prefix + CSV_BODY * 5) == POSTS * 5


def test_text_resembling_other_types_is_unchanged():
    texts = ["NA", "null", "=1+1", "0123", "?", "TRUE", "'=)", "'tis so", "[deleted]"]
    assert read_posts("text,label\n" + "".join(f"{text},ok\n" for text in texts)) == [
        (text, "ok") for text in texts
    ]


def test_csv_starting_with_bracket_is_not_detected_as_json():
    assert (
        read_posts("[deleted] by the author,ok\nThanks a lot,ok\n")[0][0]
        == "[deleted] by the author"
    )


def test_cell_above_default_field_size_limit_is_parsed():
    assert read_posts(f"text,label\n{'x' * 140_000},ok\nhi,ok\n") == [
        ("x" * 140_000, "ok"),
        ("hi", "ok"),
    ]


def test_literal_quotes_in_tsv_do_not_merge_rows():
    rows = [("See you all there", "ok")] * 3_000 + [('"It starts', "ok"), ('and ends"', "spam")]
    assert read_posts("".join(f"{label}\t{text}\n" for text, label in rows)) == rows


def test_quoted_tsv_is_detected():
    data = 'text\tlabel\n"two\nlines"\tok\n"say ""hi"""\tok\n'
    assert read_posts(data) == [("two\nlines", "ok"), ('say "hi"', "ok")]


def test_backslash_escaped_quotes_are_parsed_in_csv():
    assert read_posts('text,label\n"say \\"hi\\", ok?",ok\n') == [('say "hi", ok?', "ok")]


@pytest.mark.parametrize("suffix", ['"never closed,ok\nnext,ok\n', '"cut sho', '"a,ok\n"b",ok\n'])
def test_unterminated_quote_is_rejected(suffix):
    error = capture_read_error(STANDARD_CSV + suffix)
    assert (error.code, error.detail[:5]) == ("bad_quotes", "Row 5")


def test_backslash_escaped_quotes_are_parsed_in_tsv():
    assert read_posts('label\ttext\nok\t"say \\"hi\\" now"\n') == [('say "hi" now', "ok")]


def test_semicolon_absent_from_header_is_not_the_delimiter():
    row = "See you all there,Mozilla/5.0 (X11; Linux),1\n"
    data = "comment_content,comment_agent,comment_approved\n" + row * 30
    assert read_posts(data, label_column="2") == [("See you all there", "1")] * 30
    assert read_file(data, label_column="2")[0].read_as["delimiter"] == ","


def test_unquoted_comma_in_every_row_is_rejoined():
    assert read_posts("text,label\n" + "Nice post, thank you,ok\n" * 30) == POSTS[:1] * 30


def test_scientific_notation_labels_are_normalized():
    assert read_vectors(f"a,label\n1,{12:.18e}\n2,{0:.18e}\n") == [([1], "12"), ([2], "0")]


def test_single_quoting_requires_a_majority_of_rows():
    data = "text,label\n" + "'Nice post, it''s good',ok\n" * 3
    assert (
        read_posts(data)[0]
        == read_posts(data.replace("''", "\\'"))[0]
        == ("Nice post, it's good", "ok")
    )
    assert read_posts(STANDARD_CSV + "'Quite so',ok\n")[-1] == ("'Quite so'", "ok")


def test_extra_cell_after_label_is_not_used_as_label():
    assert read_posts(STANDARD_CSV + "hello,ok,checked twice\n", on_error="skip") == POSTS


def test_whitespace_aligned_columns_are_parsed():
    assert read_vectors(" 1.5   2\ta\n10.5  20\tb\n2.5 3 a\n", delimiter="space")[1] == (
        [10.5, 20],
        "b",
    )
    assert read_vectors(" 1.5   2 a\n10.5  20 b\n")[1] == ([10.5, 20], "b")


def test_sparse_first_row_is_not_skipped_as_title():
    assert read_vectors("1,,,,,x\n" + "1,2,3,4,5,x\n" * 3)[0] == ([1, None, None, None, None], "x")


def test_fullwidth_comma_delimiter_requires_standard_header():
    assert read_posts("内容，标签\n你好，正常\n") == [("你好", "正常")]
    assert capture_read_error("你好，世界\n谢谢，再见\n").code == "one_column"


def test_received_count_equals_samples_plus_skipped_rows():
    reader, samples = read_file(STANDARD_CSV + "no label,\n,ok\n,\ntext,label\nshort\n")
    assert (reader.received_count, reader.skipped_count, len(samples)) == (7, 4, 3)
    assert [(problem["row"], problem["code"]) for problem in reader.problems] == [
        (5, "no_label"),
        (6, "no_content"),
        (8, "repeated_header"),
        (9, "no_label"),
    ]


def test_problem_list_is_truncated_but_skipped_count_is_exact():
    reader, _ = read_file(STANDARD_CSV + "no label,\n" * 500)
    assert (reader.skipped_count, len(reader.problems)) == (500, 100)


@pytest.mark.parametrize("data", ["", "\n\n", "text,label\n", "[]"])
def test_file_without_samples_is_rejected(data):
    assert capture_read_error(data).code == "no_samples"


@pytest.mark.parametrize(
    ("data", "limits", "code"),
    [
        (STANDARD_CSV, Settings(max_post_chars=15), "post_too_long"),
        (STANDARD_CSV, Settings(max_labels=1), "too_many_labels"),
        ("a,b,c,label\n1,2,3,x\n", Settings(max_columns=2), "too_many_columns"),
        (STANDARD_CSV + f"hi,{'x' * 300}\n", Settings(), "label_too_long"),
        (STANDARD_CSV + "," * 2**22, Settings(), "row_too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_exceeded_limit_reports_its_error_code(data, limits, code):
    assert capture_read_error(data, limits=limits).code == code


def test_equivalent_label_spellings_count_once():
    data = "text,label\na,Café\nb,café\nc,cafe\u0301 \n"
    assert len(read_posts(data, limits=Settings(max_labels=1))) == 3
