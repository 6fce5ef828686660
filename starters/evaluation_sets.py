"""The labelled sets that measure `toxicity` in each language. None is used for training."""

from pathlib import Path
from typing import NamedTuple

from starters.sources import is_harmless_test_sentence, read_rows


class LabelledTexts(NamedTuple):
    texts: list[str]
    is_positive: list[bool]


class EvaluationSet(NamedTuple):
    name: str
    path: str  # Relative to the data directory.
    benign_label: str = "not-toxic"

    def read_texts(self, data_directory: Path) -> LabelledTexts:
        rows = read_rows(data_directory / self.path)
        return LabelledTexts(
            [row["text"] for row in rows], [row["label"] != self.benign_label for row in rows]
        )


def create_test_split(directory: str, benign_label: str = "not-toxic") -> EvaluationSet:
    """Return the test split of a dataset that also has a training split."""
    return EvaluationSet(Path(directory).name, f"{directory}/test.csv", benign_label)


_UNSEEN_SET_NAMES = (
    *("es_offendes", "fr_hateday", "de_xhate999", "pt_hatebr", "it_whatsapp", "pl_poleval2019"),
    *("sv_flashback", "ru_vk_distorted", "uk_textdetox", "tr_offenseval2020", "hi_macd"),
    *("id_netifier", "vi_victsd", "ja_inspection"),
)
EVALUATION_SETS_BY_LANGUAGE = {
    "en": create_test_split("text/tweeteval_offensive", "not-offensive"),
    "zh": create_test_split("text/cold", "safe"),
    "ar": create_test_split("text/lhsab_arabic", "normal"),
    **{name[:2]: EvaluationSet(name, f"unseen/languages/{name}.csv") for name in _UNSEEN_SET_NAMES},
}


def read_harmless_sentences(data_directory: Path, language: str) -> list[str]:
    """Return harmless sentences that no starter was trained on."""
    if language == "en":  # The Common Voice files have no English.
        return [row["text"] for row in read_rows(data_directory / "text/banking77/test.csv")]
    rows = read_rows(data_directory / "harmless" / f"{language}.csv")
    return [row["text"] for row in rows if is_harmless_test_sentence(row["text"])]
