import pytest

from bayesgate.domain.inputs import InputSchema
from tests.support.files import (
    capture_read_error,
    capture_remedies,
    read_file,
    read_posts,
    read_vectors,
)

CELL_GENERATORS = {
    "n": lambda index: index,
    "serial": lambda index: 842_302 + 37 * index,
    "code": lambda index: f"z{index * 7919:x}",
    "post": lambda index: f"this is what somebody wrote in post {index}",
    "short": lambda index: f"good film {index}",
    "中文": lambda index: f"这是第{index}条评论，写得很好",
    "person": lambda index: f"Mr. Given Family{index}",
    "kind": lambda index: ["red", "green", "blue"][index % 3],
    "flag": lambda index: index % 2,
    "size": lambda index: index * 1.37,
    "remark": lambda index: f"seen again by the river {index}" if index % 10 == 0 else "",
}


def build_csv(header, column_types):
    rows = [
        ",".join(str(CELL_GENERATORS[column_type](index)) for column_type in column_types.split())
        for index in range(40)
    ]
    return "\n".join([header, *rows] if header else rows)


@pytest.mark.parametrize(
    ("header", "column_types", "text", "label", "features"),
    [
        ("COMMENT_ID,AUTHOR,CONTENT,CLASS", "code person post flag", "CONTENT", "CLASS", []),
        (",count,class,tweet", "n size flag post", "tweet", "class", []),
        ("id,comment_text,toxic", "code post flag", "comment_text", "toxic", []),
        ("text,label,label_text", "post flag kind", "text", "label", []),
        ("airline,airline_sentiment,text", "kind kind post", "text", "airline_sentiment", []),
        ("cat,标签,评论内容", "kind flag 中文", "评论内容", "标签", []),
        ("headline,is_sarcastic", "short flag", "headline", "is_sarcastic", []),
        ("author,words,verdict", "kind post kind", "words", "verdict", []),
        ("", "n flag post", "2", "1", []),
        ("", "中文 flag", "0", "1", []),
        ("Id,a,b,Species", "n size size kind", None, "Species", ["a", "b"]),
        ("id,diagnosis,a,b", "n kind size size", None, "diagnosis", ["a", "b"]),
        ("Unnamed: 0,userId,a,target", "n n size flag", None, "target", ["a"]),
        ("Name,body,a,b,label", "person size size kind flag", None, "label", ["body", "a", "b"]),
        ("x,y,activity", "size size kind", None, "activity", ["x", "y"]),
        ("a,target,target_name", "size flag kind", None, "target", ["a"]),
        ("Email Text,Email Type", "post kind", "Email Text", "Email Type", []),
        ("text,label,status", "post flag kind", "text", "label", []),
        (",0,1,2", "n size size flag", None, "2", ["0", "1"]),
        ("", "serial kind size", None, "1", ["2"]),
        ("", "n size size flag", None, "3", ["1", "2"]),
    ],
)
def test_column_roles_are_inferred(header, column_types, text, label, features):
    reader, samples = read_file(build_csv(header, column_types))
    inferred_roles = [
        reader.read_as[key] for key in ("text_column", "label_column", "feature_columns")
    ]
    assert (inferred_roles, len(samples)) == ([text, label, features], 40)


@pytest.mark.parametrize(
    ("header", "column_types", "option"),
    [
        ("", "post kind flag", "label_column"),
        ("", "flag size size", "label_column"),
        ("species,island,mass", "kind kind size", "label_column"),
        ("sex,length,rings", "kind size flag", "label_column"),
        ("text,toxic,insult", "post flag flag", "label_column"),
        ("text,category,sentiment", "post kind flag", "label_column"),
        ("category,body,is_spam", "kind post flag", "label_column"),
        ("target,comment_text,obscene", "size post flag", "label_column"),
        ("text,author", "post kind", "label_column"),
        ("amount,category,age,fraud", "size kind size flag", "label_column"),
        ("premise,hypothesis,label", "post post flag", "text_column"),
        ("a,b,c,comment,label", "size size size remark flag", "text_column"),
    ],
)
def test_ambiguous_role_error_names_the_option_to_set(header, column_types, option):
    detail = capture_read_error(build_csv(header, column_types)).detail
    assert option in capture_remedies(build_csv(header, column_types))
    assert all(repr(name) in detail for name in header.split(",") if name)


def test_ambiguous_header_is_rejected():
    assert capture_read_error("red,yes\nblue,no\n", label_column="1").code == "ambiguous_header"
    assert len(read_vectors("red,yes\nblue,no\n", label_column="1", header=False)) == 2


def test_text_table_has_features_only_if_selected():
    data = build_csv("text,age,colour,label", "post size kind flag")
    assert read_file(data)[0].read_as["ignored_columns"] == ["age", "colour"]
    reader, samples = read_file(data, feature_columns=["Colour,1"])
    assert reader.schema == InputSchema(True, ("colour", "age"))
    assert samples[1].input == {"text": CELL_GENERATORS["post"](1), "features": ["green", 1.37]}


def test_unknown_column_error_lists_existing_columns():
    assert (
        "'text', 'label'"
        in capture_read_error(build_csv("text,label", "post flag"), label_column="lable").detail
    )


def test_id_column_is_ignored_if_not_unique():
    assert read_file(build_csv("id,text,label", "n post flag"))[1][7].id == "7"
    assert read_file(build_csv("id,text,label", "flag post flag"))[1][7].id is None
    assert read_file(build_csv("ref,text,label", "n post flag"), id_column="ref")[1][7].id == "7"


MODEL_SCHEMA = InputSchema(False, ("bill_length", "island"))


@pytest.mark.parametrize(
    "data",
    [
        "ISLAND,label,Bill Length\nDream,a,1.5\n",
        "species,island,bill_length\na,Dream,1.5\n",
        "bill_length,island,notes,label\n1.5,Dream,checked,a\n",
        '[{"island": "Dream", "bill_length": 1.5, "class": "a"}]',
    ],
)
def test_columns_are_matched_to_model_schema_by_name(data):
    reader, samples = read_file(data, model_schema=MODEL_SCHEMA)
    assert (reader.schema, samples[0].input, samples[0].label) == (
        MODEL_SCHEMA,
        {"features": [1.5, "Dream"]},
        "a",
    )


def test_headerless_columns_are_matched_to_model_schema_by_position():
    assert read_vectors("1.5,Dream,a\n2,Dream,a\n", model_schema=MODEL_SCHEMA, label_column="2")[0][
        0
    ] == [
        1.5,
        "Dream",
    ]


def test_absent_model_column_yields_missing_values_and_warning():
    reader, samples = read_file("island,label\nDream,a\n", model_schema=MODEL_SCHEMA)
    assert samples[0].input["features"] == [None, "Dream"]
    assert "'bill_length'" in reader.warnings[0]


@pytest.mark.parametrize(
    ("data", "model_schema"),
    [
        ("text,label\nhello there,a\n", MODEL_SCHEMA),
        ("bill_lenth,island,label\n1.5,Dream,a\n", MODEL_SCHEMA),
        ("1,2,3,a\n4,5,6,b\n", MODEL_SCHEMA),
        ('{"text": "hello", "label": "a"}', MODEL_SCHEMA),
        ('{"features": {"colour": "red"}, "label": "a"}', MODEL_SCHEMA),
        ("a,b,label\n1,2,x\n", InputSchema(True)),
        ('{"features": [1], "label": "a"}', InputSchema(True)),
        ("text,label\nhello there,a\n", InputSchema(True, ("age",))),
    ],
)
def test_file_with_incompatible_schema_is_rejected(data, model_schema):
    assert capture_read_error(data, model_schema=model_schema).code == "wrong_shape"


def test_several_text_columns_are_concatenated():
    data = "title,body,label\nCheap,Buy now,spam\n,Thanks,ok\nOnly a title,,ok\n"
    assert [text for text, _ in read_posts(data, text_column="title,body")] == [
        "Cheap\nBuy now",
        "Thanks",
        "Only a title",
    ]
    assert read_file(data, text_column="title,body")[0].read_as["joined_columns"] == [
        "title",
        "body",
    ]


def test_add_features_preserves_inferred_roles():
    data = build_csv("userId,a,label", "n size flag")
    assert read_file(data, add_features=["userId"])[0].schema == InputSchema(False, ("userId", "a"))
    data = build_csv("text,age,colour,label", "post size kind flag")
    assert read_file(data, add_features=["age"])[0].schema == InputSchema(True, ("age",))


def test_table_authors_require_author_column_option():
    data = "author,text,label\nu7,hi,ok\n"
    assert read_file(data)[1][0].author is None
    assert read_file(data, author_column="author")[1][0].author == "u7"
    assert read_file('{"author": 7, "text": "hi", "label": "ok"}')[1][0].author == "7"
    assert read_file('{"author": {"name": "x"}, "text": "hi", "label": "ok"}')[1][0].author is None
