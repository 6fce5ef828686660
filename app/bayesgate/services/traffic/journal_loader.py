"""Loads the journal's records into the review queue, each exactly once."""

from contextlib import closing

from bayesgate.db.bulk import yield_write_lock
from bayesgate.db.repositories import datasets, journal_state
from bayesgate.domain.fingerprints import compute_deduplication_key, order_features
from bayesgate.domain.inputs import to_match_key
from bayesgate.domain.post_ids import get_post_id
from bayesgate.domain.review import ClassifiedPost, JournalRecord, Revocation
from bayesgate.errors import UnavailableError
from bayesgate.services.context import Context
from bayesgate.services.traffic.admission import admit_posts, revoke_posts
from bayesgate.serving.journal import Segment


def load_journal(context: Context, model_name: str | None = None) -> None:
    """Load what any process has appended for `model_name`, or for all models if it is None.

    If the load fails, the records remain in the journal for the next call.
    """
    model_ids = context.journal.list_model_ids()
    if model_ids and model_name is not None:
        models = context.snapshot.models.values()
        model_ids -= {model.id for model in models if model.name != model_name}
    try:
        for model_id in model_ids:
            with closing(context.journal.iter_segments(model_id)) as segments:
                for segment in segments:
                    while _load_next_chunk(context, model_id, segment):
                        yield_write_lock(context.database)
    except UnavailableError:
        context.journal.sync_files()
        raise


def _load_next_chunk(context: Context, model_id: int, segment: Segment) -> bool:
    """Commit one chunk together with its end offset. Return whether more records follow."""
    with context.database.begin_write() as connection:
        model = journal_state.lock_model(connection, model_id)
        if model is None:
            return False
        segment_key = (model_id, segment.sealer_token, segment.token)
        chunk = segment.read_chunk(journal_state.get_offset(connection, *segment_key))
        journal_state.save_offset(connection, *segment_key, chunk.end_offset)
        records = list(map(JournalRecord._make, chunk.records))
        revoke_posts(connection, model, _list_revocations(records))
        schema = datasets.get_input_schema(connection, model)
        column_keys = list(map(to_match_key, schema.columns if schema else ()))
        admit_posts(connection, model, _list_posts(records, column_keys), context.settings)
    return not chunk.is_last


def _list_revocations(records: list[JournalRecord]) -> list[Revocation]:
    return [Revocation._make(values) for record in records for values in record.revocations]


def _list_posts(records: list[JournalRecord], column_keys: list[str]) -> list[ClassifiedPost]:
    posts = []
    for record in records:
        columns = (record.items, record.summaries, record.selection_probabilities)
        for item, summary, selection_probability in zip(*columns, strict=True):
            post_id = get_post_id(item)
            item.pop("id", None)
            author = item.pop("author", None)
            post = ClassifiedPost(
                compute_deduplication_key(order_features(item, column_keys)),
                record.created_at,
                item,
                post_id,
                author,
                selection_probability,
                None,  # is_edited
                *summary,
            )
            posts.append(post)
    return posts
