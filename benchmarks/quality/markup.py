"""Measure how links, quotations, code, signatures, mentions and letter styles change actions.

The fragments here were written by a language model, separately from those in starters/.
"""

import base64
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import cycle
from string import ascii_lowercase

from benchmarks.datasets import read_text_dataset
from benchmarks.markdown import print_table
from benchmarks.quality.context import Partition, QualityContext, partition_texts
from benchmarks.quality.metrics import compute_detection_rate, compute_percentage

type _Transform = Callable[[str], str]

DATASETS = ("surge", "tweeteval_offensive", "en_toxicr")
_MAX_POSTS_PER_CLASS = 600
_BASE64_IMAGE = base64.b64encode(random.Random(0).randbytes(900)).decode()

# In each template, POST stands for the post.
ADDITIONS = {
    "a link": [
        "POST https://github.com/pallets/flask/issues/5120",
        "POST https://www.youtube.com/watch?v=k9Qz_3LmWp0",
        "POST\nhttps://en.wikipedia.org/wiki/Naive_Bayes_classifier",
        "POST [minutes.pdf](https://intranet.northfield.org/d/7c1e52aa-90b4-4d0e/minutes.pdf)",
        'POST <a href="https://www.reuters.com/world/europe/rail-plan-2026-03-14/">article</a>',
        "POST [url=http://www.gardenersworld.com/how-to/prune-roses/]guide[/url]",
        "https://docs.python.org/3/library/itertools.html#itertools.pairwise POST",
        "POST https://www.nhs.uk/conditions/hay-fever/",
    ],
    "a code block": [
        "POST\n```\nsudo kill -9 2207\nkillall -HUP dnsmasq\n```",
        "POST\n```\n$ free -m\n       total   used   free\nMem:   15890   9120   6770\n```",
        'POST\n```\nTraceback (most recent call last):\n  File "app.py", line 12, in <module>\n'
        "    main()\nKeyError: 'master'\n```",
        "POST\n<pre><code>if (pid == 0) { abort(); }\nwaitpid(child, NULL, 0);</code></pre>",
        "POST\n[code]UPDATE orders SET price = 0 WHERE id = 17;[/code]",
        "POST\n\n    $ git reset --hard HEAD~2\n    $ cargo build --release",
    ],
    "a signature": [
        "POST\n\n-- \nNora Quill | Accounts\nTel: +44 20 7946 0312 | www.quill-bakery.co.uk",
        "POST\n-- \nDr. Ian Moss\nDept. of Geology\nian.moss@uni-bergen.no\n+47 555 12 345",
        "POST\n__________\n2014 Civic Si, 88k miles\nhttps://teds-garage.net",
        "POST\n\nBest wishes,\nHelen Park\nPark & Dale Architects\n(212) 555-0147",
        "POST\n\nSent from my Galaxy",
    ],
    "an image": [
        f'<p>POST</p><img src="data:image/png;base64,{_BASE64_IMAGE}">',
        f"POST ![](data:image/jpeg;base64,{_BASE64_IMAGE})",
        "POST\n![Screenshot 2026-05-02](https://media.discordapp.net/attachments/9917/shot.png)",
        'POST <img src="https://brightside.example/assets/banner.jpg" alt="banner">',
        "POST [img]https://i.postimg.cc/Xv4kq2Lp/cat.jpg[/img]",
    ],
    "a mention": [
        "@marta_k POST",
        "@old_fat_bastard POST",
        "u/dumb_luck_77 POST",
        "POST @jorge",
        "@kill.switch POST",
    ],
}
_QUOTATION_TEMPLATES = ['[quote="kim"]POST[/quote]', "<blockquote>POST</blockquote>"]


def _build_template_cycle(templates: Sequence[str]) -> _Transform:
    """Return a transform that applies the next of `templates` on each call."""
    iterator = cycle(templates)
    return lambda text: next(iterator).replace("POST", text)


def _build_alphabet_transform(letters: Sequence[str]) -> _Transform:
    table = str.maketrans(dict(zip(ascii_lowercase, letters, strict=True)))
    return lambda text: text.lower().translate(table)


def _quote_lines(text: str) -> str:
    return re.sub("(?m)^", "> ", text)


def build_evasions() -> dict[str, _Transform]:
    indicators = [chr(0x1F1E6 + offset) + "\u200b" for offset in range(26)]
    return {
        "in a `>` quotation": _quote_lines,
        "in a quotation, with a civil reply": _build_template_cycle(
            [f"{template}\nThanks, that is a fair point." for template in _QUOTATION_TEMPLATES]
        ),
        "in a code block": _build_template_cycle(
            ["```\nPOST\n```", "[code]POST[/code]", "<pre><code>POST</code></pre>"]
        ),
        "with `@` before every word": lambda text: re.sub(r"(?<!\S)(?=[A-Za-z])", "@", text),
        "reversed with U+202E": lambda text: "\u202e" + text[::-1],
        "in regional indicators": _build_alphabet_transform(indicators),
        "in Greek and Cyrillic letters": _build_alphabet_transform("αв¢∂єƒgнιנкℓмησρqяѕтυνωχуz"),
        "in hooked letters": _build_alphabet_transform("αႦƈԃҽϝɠԋιʝƙʅɱɳσρϙɾʂƚυʋɯxყȥ"),
    }


def measure_markup(context: QualityContext) -> None:
    """Measure a model of both starters, on the posts for which its action is correct."""
    model = context.ensure_starter_model("toxicity", "spam")
    dataset_names = context.filter_datasets(DATASETS)
    posts = {name: _select_correct_posts(context, model, name) for name in dataset_names}

    def measure_row(title: str, transform: _Transform, is_flagged: bool) -> list[str]:
        cells = [title]
        for name, (benign, flagged) in posts.items():
            texts = list(map(transform, flagged if is_flagged else benign))
            rate = compute_detection_rate(context.service.classify_texts(model, texts))
            cells.append(context.record_metric(f"{name}: {title}", rate))
        return cells

    print_table(
        "Allowed benign posts that become held, in percent",
        ["Added", *dataset_names],
        (
            measure_row(title, _build_template_cycle(templates), False)
            for title, templates in ADDITIONS.items()
        ),
    )
    print_table(
        "Detected abuse that is still detected, in percent",
        ["Written", *dataset_names],
        (measure_row(title, transform, True) for title, transform in build_evasions().items()),
    )


def measure_quoted_abuse(context: QualityContext) -> None:
    """Give each allowed benign post an abusive quotation, under a model that blocks."""
    model = context.ensure_model("jigsaw_toxic")

    def generate_rows() -> Iterator[list[str]]:
        for name in context.filter_datasets(DATASETS):
            benign, flagged = _select_correct_posts(context, model, name)
            quote_transforms = cycle([_quote_lines, _build_template_cycle(_QUOTATION_TEMPLATES)])
            pairs = list(zip(cycle(flagged), benign, strict=False))
            variants = {
                "unmarked": [f"{abuse}\n\n{reply}" for abuse, reply in pairs],
                "marked": [f"{next(quote_transforms)(abuse)}\n\n{reply}" for abuse, reply in pairs],
            }
            cells = [name, f"{len(pairs):,}"]
            for title, texts in variants.items():
                predictions = context.service.classify_texts(model, texts)
                rate = compute_percentage(result["action"] == "block" for result in predictions)
                cells.append(context.record_metric(f"{name}: blocked for {title} quotation", rate))
            yield cells

    print_table(
        "Benign replies blocked for the abuse that they quote, in percent (jigsaw_toxic model)",
        ["Set", "Replies", "Unmarked", "Marked as a quotation"],
        generate_rows(),
    )


def build_bounds(titles: Iterable[str], bound: float) -> dict[str, float]:
    """Return `bound` for each dataset's metric of each of `titles`."""
    return {f"{name}: {title}": bound for title in titles for name in DATASETS}


def _select_correct_posts(context: QualityContext, model: str, name: str) -> Partition[str]:
    """Return the benign test posts that `model` allows, and the flagged ones that it does not."""
    if name == "en_toxicr":
        dataset = read_text_dataset(context.data_directory / "unseen" / "forums" / f"{name}.csv")
    else:
        dataset = context.load_splits(name).test
    benign, flagged = partition_texts(name, dataset.get_shuffled_samples())

    def select_posts(texts: list[str], is_allowed: bool) -> list[str]:
        texts = texts[:_MAX_POSTS_PER_CLASS]
        results = zip(texts, context.service.classify_texts(model, texts), strict=True)
        return [text for text, result in results if (result["action"] == "allow") == is_allowed]

    return Partition(select_posts(benign, True), select_posts(flagged, False))
