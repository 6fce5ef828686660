import pytest

from tests.support.files import (
    capture_read_error,
    capture_remedies,
    load_input_file,
    read_file,
    read_posts,
)


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-8-sig", "utf-8"])
def test_chinese_row_decodes_identically_in_each_encoding(encoding):
    assert read_posts("text,label\n你好,正常\n\n".encode(encoding)) == [("你好", "正常")]


@pytest.mark.parametrize(
    ("encoding", "header", "text", "label"),
    [
        ("big5", "內容,標籤", "這個軟體真的很好用", "正常"),
        ("gb18030", "评论,类别", "加群领取红包", "垃圾"),
        ("cp932", "text,label", "今日はいい天気ですね", "普通"),
        ("cp949", "text,label", "오늘 날씨가 좋네요", "정상"),
        ("cp1251", "text,label", "Спасибо за интересную статью", "норма"),
        ("cp1256", "text,label", "شكرا على هذا المقال الجميل", "عادي"),
        ("cp874", "text,label", "วันนี้อากาศดีมาก", "ปกติ"),
        ("cp1252", "text,label", "C’est déjà l’été à Orléans", "normal"),
        ("cp1252", "text,label", "Only £5 a month for all the films you want", "spam"),
        ("cp1250", "text,label", "Dziękuję za świetny artykuł", "ok"),
        ("cp1253", "text,label", "Ευχαριστώ για το άρθρο", "ok"),
        ("cp1254", "text,label", "Yazı için çok teşekkür ederim", "ok"),
        ("cp1255", "text,label", "תודה על המאמר המעניין", "ok"),
    ],
)
def test_windows_code_pages_are_detected(encoding, header, text, label):
    assert read_posts(f"{header}\n{text},{label}\n".encode(encoding)) == [(text, label)]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Schöne Grüße aus München und vielen Dank für alles"),
        ("cp1251", "Спасибо за интересную статью"),
    ],
)
def test_encoding_is_detected_after_long_ascii_prefix(encoding, text):
    ascii_rows = f"{'plain words ' * 100},ok\n" * 2_000
    assert read_posts(f"text,label\n{ascii_rows}{text},ok\n".encode(encoding))[-1] == (text, "ok")


def test_utf8_is_detected_despite_one_invalid_byte():
    data = "text,label\n今天天气很好,正常\n".encode() + b"cut \xe4,ok\n"
    assert "Row 3, column 'text'" in capture_read_error(data).detail
    assert read_posts(data, on_error="skip") == [("今天天气很好", "正常")]


def test_detected_encoding_warns_and_explicit_encoding_does_not():
    data = "text,label\nDziękuję za świetny artykuł,ok\n".encode("iso8859_2")
    assert "encoding specified" in read_file(data)[0].warnings[0]
    reader, samples = read_file(data, encoding="iso8859_2")
    assert (samples[0].input["text"], reader.warnings) == ("Dziękuję za świetny artykuł", [])


@pytest.mark.parametrize("name", ["klingon", "hex", "idna", "unicode_escape", "a\0b", ""])
def test_unknown_encoding_is_rejected(name):
    assert capture_read_error("text,label\nhi,ok\n", encoding=name).code == "unknown_encoding"


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"\xfd7zXZ\x00", "Extract"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "xlsx"),
        (b"<!DOCTYPE html><html>", "web page"),
        ("text,label\nhi,ok\n".encode("utf-16-le"), "UTF-16"),
    ],
)
def test_unsupported_format_error_is_specific(data, expected_message):
    assert expected_message in capture_read_error(data).detail


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("long-preamble.arff", "ARFF"),
        ("comments.wxr.xml", "WordPress"),
        ("comment-line.jsonl", "Row 1: This is not valid JSON"),
    ],
)
def test_error_names_actual_format_or_invalid_line(name, expected_message):
    assert expected_message in capture_read_error(load_input_file(name)).detail


@pytest.mark.parametrize(
    ("encoding", "text", "invalid_bytes"),
    [
        ("cp950", "這個軟體真的很好用", "5€".encode("cp950")),
        ("gb18030", "这个软件真的很好用", b"5\x80"),  # The euro sign in Windows code page 936.
        ("cp950", "這個軟體真的很好用", b"\xb3"),
        ("gb18030", "这个软件真的很好用", b"\xd5"),
        ("cp932", "今日はいい天気ですね", b"\x82"),
    ],
)
def test_one_invalid_character_does_not_select_wrong_encoding(encoding, text, invalid_bytes):
    rows = f"{text},ok\n".encode(encoding) * 30
    data = b"text,label\n" + rows + invalid_bytes + b",ok\n" + rows
    assert capture_remedies(data) == {"encoding": ()}
    assert read_posts(data, encoding=encoding, on_error="skip").count((text, "ok")) == 60


def test_low_confidence_encoding_is_rejected():
    assert capture_remedies("text,label\ncafé crème,ok\n".encode("cp1252")) == {"encoding": ()}
