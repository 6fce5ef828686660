"""Random operations on the review queue, checked against a reference model and invariants."""

import secrets
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from bayesgate.domain.pagination import PageRequest
from bayesgate.domain.samples import SampleFilter
from bayesgate.errors import BayesgateError, NotFoundError
from bayesgate.services import models
from bayesgate.services.context import build_context
from bayesgate.services.review import feed, queue
from bayesgate.services.samples import bulk_decisions, corrections, decisions, deletion
from bayesgate.services.traffic.journal_loader import load_journal
from tests.support.review import record_posts

POST_NUMBERS = st.sampled_from("123")
TEXTS = st.sampled_from(["first text", "second text", "third text"])
LABELS = st.sampled_from(["ham", "spam"])
HOSTS = st.sampled_from([0, 1])
ACTIONS_BY_LABEL = {"ham": "allow", "spam": "block"}
PAGE = PageRequest(1000)


@dataclass
class Post:
    text: str | None
    action: str
    state: str = "pending"  # Or closed, or withdrawn.
    is_edited: bool = False
    label: str | None = None
    sample_id: str | None = None


class ReferenceQueue:
    """The documented transitions, with one `Post` for each id."""

    def __init__(self):
        self.posts = {}
        self.sample_texts = {}
        self.feed = []

    def classify_post(self, post_id, text, action):
        """Apply a post that is held, or allowed and drawn for audit."""
        old_post = self.posts.get(post_id)
        if old_post and old_post.state == "pending":
            is_duplicate = (old_post.text, old_post.action) == (text, action)
            if is_duplicate or (old_post.action, action) == ("review", "allow"):
                return
        is_edited = False
        if old_post and old_post.text == text:
            is_edited = old_post.is_edited
        elif old_post:
            is_edited = old_post.state != "closed"
            if old_post.label == "ham" and action == "review":
                self.feed.append((post_id, "undone", None))
        self.posts[post_id] = Post(text, action, is_edited=is_edited)

    def block_post(self, post_id, text):
        post = self.posts.get(post_id)
        if post and (post.text, post.label) != (text, "spam"):
            self.withdraw_post(post_id, "superseded", "block")

    def hold_post_with_queue_off(self, post_id, text):
        post = self.posts.get(post_id)
        if post and post.text != text:
            self.withdraw_post(post_id, "queue_off", None)

    def withdraw_post(self, post_id, cause, action):
        post = self.posts[post_id]
        if (post.state, post.action) == ("pending", "review") or post.label == "ham":
            self.feed.append((post_id, cause, action))
        self.posts[post_id] = Post(None, "review", "withdrawn", is_edited=True)

    def decide_by_id(self, post_id, label):
        """Apply feedback without a text, and return the expected error code or None."""
        post = self.posts.get(post_id)
        if post and post.is_edited:
            return "post_edited"
        if post and post.state == "pending":
            return self.label_text(post_id, post.text, label)
        if post and self.sample_texts.get(post.sample_id) == post.text:
            return self.label_text(post.sample_id, post.text, label)
        return "post_not_waiting"

    def label_text(self, sample_id, text, label):
        self.sample_texts[sample_id] = text
        for post_id, post in self.posts.items():
            is_reversed = post.sample_id == sample_id and post.label != label
            if post.text == text and (post.state == "pending" or is_reversed):
                first_cause = "decided" if post.action == "review" else "audited"
                cause = "reversed" if post.label else first_cause
                self.feed.append((post_id, cause, ACTIONS_BY_LABEL[label]))
                post.state = "closed"
                post.label = label
                post.sample_id = sample_id

    def undo_decision(self, sample_id):
        text = self.sample_texts.pop(sample_id)
        self.reopen_posts(
            post_id
            for post_id, post in self.posts.items()
            if (post.sample_id, post.text) == (sample_id, text)
        )

    def reopen_posts(self, post_ids):
        for post_id in post_ids:
            post = self.posts[post_id]
            outcome = ("undone", None) if post.action == "review" else ("restored", post.action)
            self.feed.append((post_id, *outcome))
            self.posts[post_id] = Post(post.text, post.action, is_edited=post.is_edited)

    def dismiss_posts(self, post_ids):
        for post_id in post_ids:
            self.posts[post_id].state = "closed"
            if self.posts[post_id].action == "review":
                self.feed.append((post_id, "dismissed", None))

    def erase_post(self, post_id):
        self.sample_texts.pop(post_id, None)
        post = self.posts.pop(post_id, None)
        if post and (post.state, post.action) == ("pending", "review"):
            self.feed.append((post_id, "erased", None))


class QueueMachine(RuleBasedStateMachine):
    """Two hosts with separate journals. Each example has new ids and an empty queue."""

    def __init__(self, contexts):
        super().__init__()
        self.contexts = list(contexts)
        self.prefix = secrets.token_hex(4)
        self.feed = []
        self.cursor = 0
        self.context = contexts[0]
        self.load_journals()
        models.update_settings(self.context, "m", {"review_queue": False, "audit_share": 0})
        models.update_settings(self.context, "m", {"review_queue": True, "audit_share": 1})
        self.read_feed()
        self.feed.clear()

    def load_journals(self):
        for context in self.contexts:
            load_journal(context)

    def read_feed(self):
        page = feed.list_decisions(self.context, "m", PageRequest(1000, self.cursor))
        self.cursor = int(page.next)
        self.feed += [(entry.id, entry.cause, entry.action) for entry in page.items]

    def list_items(self, kinds=("post", "audit")):
        pages = [queue.list_review_items(self.context, "m", PAGE, kind) for kind in kinds]
        return [item for page in pages for item in page.items]

    def record_post(self, host, post_id, text, action):
        """Record a post as its own author. A blocked post is not drawn for audit."""
        context = self.contexts[host]
        audit_share = 0 if action == "block" else 1
        record_posts(
            context, (text, post_id), action=action, author=post_id, audit_share=audit_share
        )

    def restart_host(self, host):
        """Discard all of a host's memory, as kill -9 does."""
        previous_context = self.contexts[host]
        self.contexts[host] = build_context(
            previous_context.settings, previous_context.database, previous_context.job_notifier
        )
        self.context = self.contexts[0]


class ReferenceMachine(QueueMachine):
    """Each classification is loaded before the next operation, so the feed is predictable."""

    def __init__(self, contexts):
        super().__init__(contexts)
        self.reference = ReferenceQueue()

    def has_pending_posts(self):
        return any(post.state == "pending" for post in self.reference.posts.values())

    @rule(
        host=HOSTS,
        number=POST_NUMBERS,
        text=TEXTS,
        action=st.sampled_from(["review", "review", "allow"]),
        restart=st.booleans(),
    )
    def classify_post(self, host, number, text, action, restart):
        self.record_post(host, self.prefix + number, text, action)
        if restart:
            self.restart_host(host)
        self.load_journals()
        self.reference.classify_post(self.prefix + number, text, action)

    @rule(host=HOSTS, first_text=TEXTS, second_text=TEXTS)
    def hold_two_posts(self, host, first_text, second_text):
        self.classify_post(host, "1", first_text, "review", restart=False)
        self.classify_post(host, "2", second_text, "review", restart=False)

    @rule(host=HOSTS, number=POST_NUMBERS, text=TEXTS)
    def block_post(self, host, number, text):
        self.record_post(host, self.prefix + number, text, "block")
        self.restart_host(host)
        self.load_journals()
        self.reference.block_post(self.prefix + number, text)

    @rule(host=HOSTS, number=POST_NUMBERS, text=TEXTS)
    def hold_post_with_queue_off(self, host, number, text):
        """Hold a post on a host whose snapshot has `review_queue` off."""
        record_posts(self.contexts[host], (text, self.prefix + number), review_queue=False)
        self.load_journals()
        self.reference.hold_post_with_queue_off(self.prefix + number, text)

    @rule(number=POST_NUMBERS, label=LABELS)
    def decide_by_id(self, number, label):
        error_code = None
        try:
            decisions.decide_review_item(self.context, "m", self.prefix + number, label, actor="a")
        except BayesgateError as error:
            error_code = error.code
        assert error_code == self.reference.decide_by_id(self.prefix + number, label)

    @precondition(has_pending_posts)
    @rule(data=st.data(), label=LABELS)
    def decide_by_ref(self, data, label):
        item = data.draw(st.sampled_from(self.list_items()))
        decisions.decide_review_item(self.context, "m", item.ref, label, actor="a")
        self.reference.label_text(item.id, item.input["text"], label)

    @precondition(has_pending_posts)
    @rule(data=st.data())
    def dismiss_posts(self, data):
        item = data.draw(st.sampled_from(self.list_items()))
        queue.dismiss_review_item(self.context, "m", item.ref, actor="a")
        self.reference.dismiss_posts(item.ids)

    @precondition(has_pending_posts)
    @rule()
    def dismiss_in_bulk_and_undo(self):
        items = self.list_items()
        refs = [item.ref for item in items]
        decision = bulk_decisions.decide_review_items(self.context, "m", refs, None, actor="a")
        bulk_decisions.undo_bulk_decision(self.context, "m", decision.id, actor="a")
        for item in items:
            self.reference.dismiss_posts(item.ids)
            self.reference.reopen_posts(item.ids)

    @precondition(lambda self: self.reference.sample_texts)
    @rule(data=st.data())
    def undo_decision(self, data):
        sample_id = data.draw(st.sampled_from(sorted(self.reference.sample_texts)))
        corrections.undo_correction(self.context, "m", sample_id)
        self.reference.undo_decision(sample_id)

    @rule(number=POST_NUMBERS, by_author=st.booleans())
    def erase_post(self, number, by_author):
        post_id = self.prefix + number
        post = self.reference.posts.get(post_id)
        if by_author and not (post and post.state == "withdrawn"):  # That state stores no author.
            deletion.delete_matching_samples(self.context, "m", SampleFilter(author=post_id))
        else:
            with suppress(NotFoundError):
                deletion.delete_sample(self.context, "m", post_id)
        self.reference.erase_post(post_id)

    @invariant()
    def check_against_reference(self):
        self.read_feed()
        assert Counter(self.feed) == Counter(self.reference.feed)
        pending_posts = {
            post_id: (item.input["text"], item.action)
            for item in self.list_items()
            for post_id in item.ids
        }
        assert pending_posts == {
            post_id: (post.text, post.action)
            for post_id, post in self.reference.posts.items()
            if post.state == "pending"
        }


class DelayedReplicaMachine(QueueMachine):
    """Journals are loaded late and in any order, while a moderator approves what they see."""

    def __init__(self, contexts):
        super().__init__(contexts)
        self.latest_posts = {}  # (text, action) by id.
        self.approved_texts = set()

    @rule(host=HOSTS, number=POST_NUMBERS, text=TEXTS)
    def hold_post(self, host, number, text):
        self.record_post(host, self.prefix + number, text, "review")
        self.latest_posts[self.prefix + number] = (text, "review")

    @rule(host=HOSTS, number=POST_NUMBERS)
    def block_post(self, host, number):
        self.record_post(host, self.prefix + number, "abuse", "block")
        self.latest_posts[self.prefix + number] = ("abuse", "block")

    @rule(host=HOSTS)
    def restart_and_load(self, host):
        self.restart_host(host)
        load_journal(self.contexts[host])

    @rule(index=st.integers(0, 2))
    def approve_item(self, index):
        if items := self.list_items(["post"]):
            item = items[index % len(items)]
            decisions.decide_review_item(self.context, "m", item.ref, "ham", actor="a")
            self.approved_texts.add(item.input["text"])

    @rule()
    def check_no_post_is_lost_and_no_unseen_text_is_approved(self):
        self.load_journals()
        self.read_feed()
        final_actions = {post_id: action for post_id, _, action in self.feed}
        pending_texts = {
            post_id: item.input["text"]
            for item in self.list_items(["post"])
            for post_id in item.ids
        }
        for post_id, (text, action) in self.latest_posts.items():
            if post_id in pending_texts:
                assert pending_texts[post_id] == text
            elif action == "review":
                assert final_actions[post_id] is not None
            if final_actions.get(post_id) == "allow":
                assert text in self.approved_texts

    def teardown(self):
        self.check_no_post_is_lost_and_no_unseen_text_is_approved()


@pytest.mark.parametrize("machine_class", [ReferenceMachine, DelayedReplicaMachine])
def test_random_operations_follow_documented_transitions(
    review_client, context, remote_replica, tmp_path, request, machine_class
):
    # The application's own context would load the first host's journal in the background.
    local_settings = context.settings.model_copy(update={"data_dir": tmp_path / "local"})
    local_replica = build_context(local_settings, context.database, context.job_notifier)
    run_state_machine_as_test(
        lambda: machine_class([local_replica, remote_replica]),
        settings=settings(
            max_examples=200 if request.config.getoption("full") else 10,
            stateful_step_count=30,
            derandomize=True,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
