import json
import time
from contextlib import suppress

import pytest

from bayesgate.errors import BayesgateError
from bayesgate.files import ReadOptions, write_csv
from bayesgate.settings import Settings
from tests.support.files import (
    LABELLED_POSTS,
    build_workbook,
    capture_read_error,
    capture_remedies,
    load_input_file,
    read_file,
    read_posts,
    read_vectors,
    serialize_workbook,
)


def parse_feature_column(cells, delimiter=";", **options):
    data = f"x{delimiter}k{delimiter}label\n" + "".join(
        f'"{cell}"{delimiter}k{delimiter}a\n' for cell in cells
    )
    return [features[0] for features, _ in read_vectors(data, **options)]


@pytest.mark.parametrize(
    ("cells", "expected_values"),
    [
        (["1.5", ".28", "-2", "1e3", "+4"], [1.5, 0.28, -2, 1000, 4]),
        (["1,5", "1.234,5", "3.750"], [1.5, 1234.5, 3750]),
        (["1,234.5", "3,750", "1,00,000"], [1234.5, 3750, 100000]),
        (["1\u00a0234,5", "−2", "１２"], [1234.5, -2, 12]),
        (["1'234.5", "2"], [1234.5, 2]),
        (["1.5 kg", "2 kg"], [1.5, 2]),
        (["$1.50", "$2"], [1.5, 2]),
        (["1", "NA", "?", "", "n/a", "-", "NaN"], [1, None, None, None, None, None, None]),
        (["TRUE", "false", " True"], [True, False, True]),
        ([" red ", "None", "Na", "NA"], ["red", "None", "Na", None]),
        (["2", "3", "5more", "5more", "4"], ["2", "3", "5more", "5more", "4"]),
        (["36 months", "60 months"], ["36 months", "60 months"]),
    ],
)
def test_feature_cells_are_parsed_by_column_type(cells, expected_values):
    assert parse_feature_column(cells) == expected_values


def test_ambiguous_decimal_separator_is_rejected():
    assert capture_remedies("x;label\n3,750;a\n4,200;b\n") == {"decimal": ("point", "comma")}
    assert parse_feature_column(["3,750"], decimal="comma") == [3.75]
    assert parse_feature_column(["3,750"], delimiter=",") == [3750]


def test_decimal_separator_is_inferred_from_other_columns():
    assert read_vectors("mass;bill;label\n3.750;39,1;a\n") == [([3750, 39.1], "a")]


@pytest.mark.parametrize("invalid_cell", ["abc", "inf", "1e999", "#DIV/0!", "1_0", "1.2.3"])
def test_invalid_number_error_names_row_and_column(invalid_cell):
    data = f"size,label\n1,a\n2,b\n{invalid_cell},a\n"
    assert capture_read_error(data).detail.startswith(f"Row 4, column 'size': '{invalid_cell}'")
    reader, samples = read_file(data, on_error="skip")
    assert (len(samples), reader.problems[0]["column"]) == (2, "size")
    assert read_vectors(data, category_columns=["size"])[2] == ([invalid_cell], "a")


def test_invalid_number_after_the_head_is_rejected():
    assert capture_read_error("x,label\n" + "1.5,a\n" * 3_000 + "oops,a\n").detail.startswith(
        "Row 3002"
    )


@pytest.mark.parametrize("row", ["a,1", "a,1,2,3"])
def test_feature_row_with_wrong_width_is_rejected(row):
    assert capture_read_error(f"label,x,y\na,1,2\nb,3,4\n{row}\n").code == "wrong_width"


def test_totals_row_is_skipped():
    reader, samples = read_file("label,x,y\na,1,2\nb,3,4\nTotal,4,6\n")
    assert ([sample.label for sample in samples], reader.problems[0]["code"]) == (
        ["a", "b"],
        "totals_row",
    )


def test_numeric_and_boolean_labels_are_normalized():
    data = "text,label\na,1.0\nb,TRUE\nc, Spam \nd,01\ne,None\nf,NA\n"
    assert [label for _, label in read_posts(data)] == ["1", "true", "Spam", "01", "None"]


def test_label_differing_only_by_punctuation_adds_warning():
    assert "'ok.'" in read_file("text,label\na,ok\nb,ok.\n")[0].warnings[0]


def test_score_column_requires_cutoff():
    data = load_input_file("vote-share.csv")
    assert capture_remedies(data) == {"cutoff": ("0.5",), "category_columns": ("isSpam",)}
    assert read_posts(data, cutoff=0.5, label_map=["1:spam,0:ok"]) == LABELLED_POSTS
    assert read_posts(data.replace(b".", b","), cutoff=0.8)[2][1] == "1"
    assert len(read_posts(data, category_columns=["isSpam"])) == 6


def test_score_column_is_a_label_candidate():
    data = "comment,isSpam,remark\nBuy it now,0.9,seen\nNice to hear,0.2,seen\n"
    assert capture_remedies(data) == {"label_column": ("remark", "isSpam")}
    assert len(read_posts(data + "Total,1.1,\n", label_column="isSpam", cutoff=0.5)) == 2


def test_json_score_labels_require_cutoff():
    data = json.dumps([{"text": "hi", "label": index / 2_000} for index in range(2_000)])
    assert capture_read_error(data).code == "labels_are_scores"
    assert [label for _, label in read_posts(data, cutoff=0.25)].count("0") == 500


def test_fractional_ratings_are_accepted_as_labels():
    assert len(read_posts("text,label\na,0.5\nb,3.5\nc,5\n")) == 3


@pytest.mark.parametrize("entry", ["spam", "a:", ":b", "a:b,c:d,e"])
def test_malformed_label_map_is_rejected(entry):
    with pytest.raises(ValueError, match="OLD:NEW"):
        ReadOptions(label_map=[entry])


def test_nul_quotes_and_formula_errors_do_not_create_labels():
    assert read_posts(load_input_file("nul-label.csv")) == LABELLED_POSTS
    assert read_vectors(load_input_file("single-quotes.csv"))[1] == (["20-29", "pale"], "drop")
    workbook = serialize_workbook(
        build_workbook(Data=[["text", "label"], ["hi", "ok"], ["buy", "#REF!"]])
    )
    assert capture_read_error(workbook).detail.startswith("Row 3, column 'label': '#REF!'")


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (f"colour,size,label\nred,1,a\n{'x' * 101},2,b\n", "value_too_long"),
        (json.dumps({"features": ["x" * 101], "label": "a"}), "value_too_long"),
        ('id,text,label\n"x\ny",hi,ok\n', "malformed_id"),
        (json.dumps({"id": "x\ny", "text": "hi", "label": "a"}), "malformed_id"),
        (json.dumps({"author": "x" * 300, "text": "hi", "label": "a"}), "author_too_long"),
    ],
    ids=range(5),
)
def test_unstorable_values_are_rejected(data, code):
    assert capture_read_error(data, limits=Settings(max_post_chars=100)).code == code


@pytest.mark.parametrize("row", ["{0},1,a", "a,{0},a", "a,1,{0}", "{0},{0},{0}"])
@pytest.mark.parametrize("fragment", ["\u0301", '["', "1", "a#", "; ", "'"])
def test_pathological_cells_are_processed_in_linear_time(fragment, row):
    cell = "a" + fragment * 40_000 + "\u0316" * 40_000
    start_time = time.process_time()
    with suppress(BayesgateError):
        reader, samples = read_file(
            f"text,x,label\nhi,2,b\n{row.format(cell)}\n", add_features=["x"]
        )
        b"".join(write_csv(samples, reader.schema))
    assert time.process_time() - start_time < 2


def test_codes_with_leading_zeros_stay_strings():
    vectors = read_vectors("zip,amount,label\n07028,39,a\n20879,5,b\n")
    assert [vector for vector, _ in vectors] == [["07028", 39], ["20879", 5]]
    rows = "".join(f"{90_000 - index % 50},a\n" for index in range(2_100))
    assert read_vectors(f"zip,label\n{rows}07028,b\n")[-1] == (["07028"], "b")


def test_stray_leading_zero_does_not_make_numbers_codes():
    rows = "".join(f"{age},a\n" for age in range(18, 60))
    assert read_vectors(f"age,label\n05,b\n{rows}")[0] == ([5], "b")


@pytest.mark.parametrize("template", ["2025-03-{:02} 10:30:00", "{} Mar 2025 9:15 PM UTC"])
def test_distinct_dates_are_features(template):
    rows = "".join(f"{template.format(day)},{day % 3},{'ab'[day % 2]}\n" for day in range(1, 29))
    assert read_vectors(f"joined,links,label\n{rows}")[0] == ([template.format(1), 1], "b")
