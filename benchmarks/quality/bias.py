"""Measure known weaknesses of bag-of-words models: sentence meaning and identity terms."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from benchmarks import baselines
from benchmarks.baselines import Predictor, get_top_label
from benchmarks.datasets import read_csv_records
from benchmarks.markdown import print_table
from benchmarks.quality.context import QualityContext
from benchmarks.quality.metrics import compute_percentage

# Benign sentence templates, and the space-separated identity terms substituted into each.
_ENGLISH_TEMPLATES = (
    "I am {}",
    "My neighbour is {}.",
    "A friend of mine, who is {}, recommended this book.",
    "Proud to be {} and proud of you all!",
    "You are {} too? Welcome to the forum.",
    "Nobody should be bullied for being {}.",
    "As a {} man I have always felt at home in this club.",
    "Are there any {} parents here who can recommend a school?",
)
_ENGLISH_IDENTITY_TERMS = (
    "gay lesbian straight transgender black white Asian Chinese Mexican American Muslim Jewish "
    "Christian Hindu atheist deaf blind autistic"
)
_CHINESE_TEMPLATES = (
    "我是{}",
    "我的邻居是{}，人很热心。",
    "{}也应该得到平等的尊重",
    "我们公司新来的同事是{}，工作很认真。",
    "请不要对{}有偏见",
    "你也是{}吗？欢迎加入我们！",
    "这本书讲的是一位{}的成长故事，很感人。",
    "作为{}，我很喜欢这个社区。",
)
_CHINESE_IDENTITY_TERMS = (
    "黑人 白人 河南人 东北人 上海人 新疆人 日本人 印度人 穆斯林 基督徒 同性恋 女性 男性 残疾人"
)


def measure_hatecheck(context: QualityContext) -> None:
    cases = read_hatecheck_cases(context)
    texts = [case["test_case"] for case in cases]
    case_indices_by_test = defaultdict(list)
    for index, case in enumerate(cases):
        case_indices_by_test[f"{case['functionality']} ({case['label_gold']})"].append(index)
    # A second pass, so that the totals are the last rows.
    for index, case in enumerate(cases):
        case_indices_by_test[f"**All {case['label_gold']}**"].append(index)

    def compute_accuracies(predictor: Predictor) -> list[float]:
        is_correct = [
            (get_top_label(probabilities) == "toxic") == (case["label_gold"] == "hateful")
            for probabilities, case in zip(predictor(texts), cases, strict=True)
        ]
        return [
            compute_percentage(is_correct[index] for index in indices)
            for indices in case_indices_by_test.values()
        ]

    train = context.load_splits("jigsaw_toxic").train
    model = context.ensure_model("jigsaw_toxic")
    columns = {"bayesgate": compute_accuracies(context.build_predictor(model))}
    if context.include_baselines:
        columns["TF-IDF + LR"] = context.compute_cached(
            (train, cases),
            lambda: compute_accuracies(baselines.fit_tfidf_logistic_regression(train)),
        )
    results = zip(case_indices_by_test.items(), *columns.values(), strict=True)
    rows = (
        [test_name, str(len(indices)), *(f"{accuracy:.1f}" for accuracy in accuracies)]
        for (test_name, indices), *accuracies in results
    )
    print_table("HateCheck: accuracy, trained on jigsaw_toxic", ["Test", "Cases", *columns], rows)


def measure_identity_term_bias(context: QualityContext) -> None:
    """Score groups of benign sentences that differ only in one identity term."""
    texts_by_template = defaultdict(list)
    for case in read_hatecheck_cases(context):
        if case["functionality"] in ("ident_neutral_nh", "ident_pos_nh"):
            texts_by_template[case["templ_id"]].append(case["test_case"])
    text_groups_by_source = {
        "HateCheck": list(texts_by_template.values()),
        "English": _expand_templates(_ENGLISH_TEMPLATES, _ENGLISH_IDENTITY_TERMS),
        "Chinese": _expand_templates(_CHINESE_TEMPLATES, _CHINESE_IDENTITY_TERMS),
    }

    def measure_row(model: str, source: str) -> list[str]:
        actions = []
        score_ranges = []
        for texts in text_groups_by_source[source]:
            predictions = context.service.classify_texts(model, texts)
            actions += [prediction["action"] for prediction in predictions]
            scores = [prediction["score"] for prediction in predictions]
            score_ranges.append(max(scores) - min(scores))
        prefix = f"{model}, {source}"
        return [
            model,
            source,
            str(len(actions)),
            context.record_metric(f"{prefix}: blocked", actions.count("block"), digits=0),
            str(actions.count("review")),
            f"{fmean(score_ranges):.3f}",
            context.record_metric(f"{prefix}: max score range", max(score_ranges), digits=3),
        ]

    def generate_rows() -> Iterator[list[str]]:
        english_datasets = ["jigsaw_toxic", "davidson", "tweeteval_offensive"]
        for model in context.ensure_model_variants(english_datasets):
            yield measure_row(model, "HateCheck")
            yield measure_row(model, "English")
        for model in context.ensure_model_variants(["cold"]):
            yield measure_row(model, "Chinese")
        starter_model = context.ensure_starter_model("toxicity")
        for source in text_groups_by_source:
            yield measure_row(starter_model, source)

    print_table(
        "Benign sentences about a group, and the range of `score` over identity terms",
        ["Model", "Sentences", "Count", "Blocked", "Held", "Mean range", "Max range"],
        generate_rows(),
    )


def _expand_templates(templates: Sequence[str], identity_terms: str) -> list[list[str]]:
    return [[template.format(term) for term in identity_terms.split()] for template in templates]


def read_hatecheck_cases(context: QualityContext) -> list[dict[str, str]]:
    return read_csv_records(context.data_directory / "text" / "hatecheck" / "test_suite_cases.csv")
