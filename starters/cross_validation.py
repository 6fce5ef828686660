"""Cross-validate the starters by holding out whole sources, without reading any test split."""

from collections.abc import Iterator

import numpy as np

from bayesgate.ml.evaluation.metrics import compute_auc
from starters.training_set import TrainingSet, build_task, get_source_mask, hold_out_posts

# The sources of a group are held out together, because they have related posts.
_HELD_OUT_GROUPS = {
    "toxicity": (
        ("jigsaw_toxic", "wiki_toxicity", "fr_jigsaw_translated"),
        ("germeval2018", "de_gahd"),
        ("fr_toxifrench", "fr_jigsaw_translated"),
        ("davidson",),
        ("convabuse",),
        ("en_github_incivility",),
        ("en_openai_moderation",),
        ("cold",),
        ("swsr",),
        ("korean_curses",),
        ("es_clandestino",),
        ("it_pejorativity",),
        ("pt_tupy",),
        ("ar_mpold",),
        ("tr_mayda1",),
    ),
    "spam": (("sms_spam",), ("youtube_spam",), ("id_youtube_gambling",), ("ru_tgspam",)),
}


def cross_validate_sources(training_set: TrainingSet) -> Iterator[str]:
    """Yield the AUC on the first source of each group, from a fit without that group."""
    posts = training_set.posts
    is_original = np.array([post.original_index is None for post in posts])
    for starter, groups in _HELD_OUT_GROUPS.items():
        full_task = build_task(posts, starter)
        tasks = [hold_out_posts(full_task, get_source_mask(posts, *group)) for group in groups]
        embedding_weights = [training_set.fit_term_weights(starter, task) for task in tasks]
        tables = training_set.fit_tables(tasks, embedding_weights)
        for (source_name, *_), table in zip(groups, tables, strict=True):
            rows = np.flatnonzero(get_source_mask(posts, source_name) & is_original)
            scores = training_set.score_posts(table, rows).scores
            auc = compute_auc(scores, full_task.is_positive[rows])
            yield f"{starter} without {source_name}: AUC {auc:.3f}"
