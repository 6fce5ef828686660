"""Stored post keys do not depend on the interpreter's Unicode version."""

import importlib.util
import unicodedata

from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext

from bayesgate.domain import fingerprints
from bayesgate.domain.stable_folding import apply_stable_folding
from bayesgate.resources import get_resource_directory
from bayesgate.services.context import build_context
from tests.support.api import send_feedback, upload_samples

TEXT = "buy \U0001ccd6 now"  # OUTLINED LATIN CAPITAL LETTER A, added in Unicode 16.


def test_newer_unicode_version_leaves_its_new_characters_unfolded(monkeypatch):
    def fold_like_a_newer_version(text):
        return text.casefold().replace("\u0378", "a")  # U+0378 is unassigned in Unicode 17.

    monkeypatch.setattr(unicodedata, "unidata_version", "18.0.0")
    assert apply_stable_folding(fold_like_a_newer_version, "É\u0378É") == "é\u0378é"
    assert fingerprints.compute_post_key({"text": "Hello 世界"}) == 9148670028949927047


def test_migration_replaces_keys_of_an_older_unicode_version(idle_client, context, monkeypatch):
    upload_samples(idle_client)
    with monkeypatch.context() as patch:
        patch.setattr(fingerprints, "_fold_text", str.casefold)  # As Unicode 14 folds TEXT.
        send_feedback(idle_client, TEXT, "spam")
    [path] = get_resource_directory("migrations").glob("versions/*_stable_post_keys.py")
    specification = importlib.util.spec_from_file_location("migration", path)
    migration = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(migration)
    with (
        context.database.begin_write() as connection,
        Operations.context(MigrationContext.configure(connection)),
    ):
        migration.upgrade()
    restarted_context = build_context(context.settings, context.database, context.job_notifier)
    restarted_context.snapshot.refresh()
    overrides = restarted_context.overrides.get_model_overrides(
        restarted_context.snapshot.models["m"].id
    )
    [(_, override)] = overrides.find_overrides([{"text": TEXT}])
    assert override.label == "spam"
