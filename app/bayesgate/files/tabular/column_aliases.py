"""Recognizes the conventional names of text, label, index and metadata columns."""

import re
from collections.abc import Collection
from enum import IntEnum

from bayesgate.domain.inputs import to_match_key

_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|[\s_.:/-]+")


class NameRank(IntEnum):
    """How strongly a column name indicates a role. A lower rank is stronger evidence."""

    EXACT = 0  # `text`, `label` or a translation of either.
    SYNONYM = 1  # Such as `comment` or `class`.
    WEAK = 2  # A compound such as `comment_text`, or `y`.


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TEXT_NAMES = _split_words("text texts 文本 正文")
_TEXT_SYNONYMS = _split_words(
    "comment comments content contents message messages msg tweet tweets review reviews post posts "
    "body sentence sms utterance texto texte testo tekst kommentar commentaire comentario "
    "comentário mensaje mensagem nachricht текст комментарий сообщение 内容 內容 评论 評論 留言 "
    "消息 訊息 短信 簡訊 帖子 貼文 句子 本文 テキスト コメント 텍스트 내용 댓글 النص نص"
)
_LABEL_NAMES = _split_words(
    "label labels 标签 標籤 標簽 ラベル 라벨 레이블 etiqueta étiquette метка"
)
_LABEL_SYNONYMS = _split_words(
    "class classes category target classification sentiment polarity intent outcome verdict "
    "klasse kategorie classe catégorie clase categoria categoría класс категория 类别 類別 分类 "
    "分類 标注 標註 情感 カテゴリ 분류 التصنيف"
)
_MODERATION_SUFFIXES = _split_words(
    "spam toxic abusive offensive hateful flagged approved removed blocked status 状态 狀態"
)
_INDEX_NAMES = _split_words(
    "id index idx no nr # row rowid rownames rownum sno 序号 序號 编号 編號 番号 번호"
)
_INDEX_SUFFIXES = _split_words("id uuid guid")
_INDEX_PATTERN = re.compile(r"unnamed \d+|(row|serial|sl|sr|s) (no|num|number|names?)|id \w+")
_DERIVED_SUFFIXES = _split_words("name names text code num")
_METADATA_SUFFIXES = _split_words(
    "name username user author email address url link date time timestamp created updated "
    "at by utc split fold lang source 姓名 作者 用户 用戶 用户名 昵称 时间 時間 日期"
)

# The columns in which labelling tools store annotations, and those with model predictions.
_ANNOTATION_PATH = re.compile(
    r"(annotations|completions)\.result\.[^.]+(\.(rating|taxonomy))?"  # Label Studio.
    r"|(annotations|annotators)\.label"  # doccano before 1.3, and HateXplain.
    r"|[^.]+\.responses|responses\.(values\.)?[^.]+\.value"  # Argilla.
)
_PREDICTION_PATH = re.compile(r"^(predictions?|drafts|suggestions)\.|[.-]suggestion($|[.-])")


def normalize_name(name: str) -> str:
    """Return a key that is equal for `Bill length`, `bill_length` and `billLength`."""
    return to_match_key(" ".join(_WORD_BOUNDARY.split(name)))


def rank_text_name(name: str) -> NameRank | None:
    """Return the rank of `name` as a text column name, or None if it is not one."""
    return _rank_name(name, _TEXT_NAMES, _TEXT_SYNONYMS)


def rank_label_name(name: str) -> NameRank | None:
    """Return the rank of `name` as a label column name, or None if it is not one."""
    if normalize_name(name) == "y":
        return NameRank.WEAK
    return _rank_name(name, _LABEL_NAMES, _LABEL_SYNONYMS)


def is_standard_text_name(name: str) -> bool:
    return rank_text_name(name) in (NameRank.EXACT, NameRank.SYNONYM)


def is_standard_label_name(name: str) -> bool:
    return rank_label_name(name) in (NameRank.EXACT, NameRank.SYNONYM)


def is_standard_name(name: str) -> bool:
    """Return whether `name` is a standard text or label column name, which indicates a header."""
    return len(name) < 20 and (is_standard_text_name(name) or is_standard_label_name(name))


def is_text_identifier(name: str) -> bool:
    """Return whether `name` is a text column name such as `comment_text`, and not a phrase."""
    return name.isascii() and name.isidentifier() and rank_text_name(name) is not None


def is_index_name(name: str) -> bool:
    """Return whether `name` denotes an id or a row number."""
    key = normalize_name(name)
    return (
        key in _INDEX_NAMES
        or _get_last_word(key) in _INDEX_SUFFIXES
        or _INDEX_PATTERN.fullmatch(key) is not None
    )


def is_metadata_name(name: str) -> bool:
    """Return whether `name` denotes an author, time or source, which is never the text or label.

    An explicit option can still assign either role to such a column.
    """
    return _get_last_word(normalize_name(name)) in _METADATA_SUFFIXES


def is_moderation_name(name: str) -> bool:
    """Return whether `name` denotes a moderation result, such as `is_spam` or `status`."""
    return _get_last_word(normalize_name(name)) in _MODERATION_SUFFIXES


def find_annotation_columns(columns: Collection[str]) -> set[str]:
    """Return the `columns` that contain annotations in a labelling tool's export."""
    annotation_columns = set(filter(_ANNOTATION_PATH.fullmatch, columns))
    if "annotation_agent" in columns:  # Argilla 1.
        annotation_columns.add("annotation")
    questions = (name.removesuffix(".user_id") for name in columns if name.endswith(".user_id"))
    response_columns = {f"{question}.value" for question in questions}.intersection(columns)
    return annotation_columns | response_columns


def has_row_per_annotation(columns: Collection[str]) -> bool:
    """Return whether `columns` match Label Studio's CSV or JSON-MIN format.

    These formats have one row for each annotation, and repeat the task's data in each.
    """
    return {"annotation id", "annotator"} <= set(map(normalize_name, columns))


def is_prediction_name(name: str) -> bool:
    """Return whether `name` denotes a labelling tool's model prediction or draft."""
    return _PREDICTION_PATH.search(name) is not None


def is_derived_name(name: str, *, source_name: str) -> bool:
    """Return whether `name` re-encodes `source_name`, as `target_name` does `target`."""
    stem, _, suffix = normalize_name(name).rpartition(" ")
    return suffix in _DERIVED_SUFFIXES and bool(stem) and stem == normalize_name(source_name)


def _get_last_word(key: str) -> str:
    return key.rpartition(" ")[2]


def _rank_name(name: str, exact_names: frozenset[str], synonyms: frozenset[str]) -> NameRank | None:
    key = normalize_name(name)
    if key in exact_names:
        return NameRank.EXACT
    if key in synonyms:
        return NameRank.SYNONYM
    words = key.split()
    if not 0 < len(words) <= 3 or is_index_name(name):
        return None
    # Compound names: comment_text, airline_sentiment, label_gold, 评论内容.
    suffix = words[-1] if key.isascii() else key[-2:]
    is_compound = suffix in exact_names or suffix in synonyms or words[0] in exact_names
    return NameRank.WEAK if is_compound else None
