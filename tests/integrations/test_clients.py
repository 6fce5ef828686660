"""Runs third-party client libraries against a local server, with all other hosts blocked."""

from contextlib import contextmanager

import akismet
import httplib2
import httpx
import pytest
from googleapiclient import discovery
from googleapiclient.errors import HttpError

from tests.support.api import HAM, SPAM
from tests.support.integrations import (
    IP_ADDRESS,
    build_analyze_request,
    get_summary_score,
    list_feedback_samples,
)


class SingleOriginHttp(httplib2.Http):
    def __init__(self, url):
        super().__init__(proxy_info=None)
        self._url = url

    def request(self, uri, *arguments, **options):
        assert uri.startswith(f"{self._url}/")
        return super().request(uri, *arguments, **options)


class UrlRewritingTransport(httpx.HTTPTransport):
    def __init__(self, url):
        super().__init__()
        self._url = httpx.URL(url)

    def handle_request(self, request):
        request.url = self._url.copy_with(raw_path=request.url.raw_path)
        return super().handle_request(request)


@contextmanager
def open_akismet_client(shared_server, key):
    with httpx.Client(
        transport=UrlRewritingTransport(shared_server.url), trust_env=False, timeout=60
    ) as http:
        yield akismet.SyncClient(akismet.Config(key, "https://blog.example"), http)


def build_google_client(shared_server, key):
    return discovery.build(
        "commentanalyzer",
        "v1alpha1",
        http=SingleOriginHttp(shared_server.url),
        developerKey=key,
        discoveryServiceUrl=f"{shared_server.url}/$discovery/rest?version=v1alpha1",
        static_discovery=False,
        cache_discovery=False,
    )


def test_google_client_executes_batch_request(shared_server, key):
    responses = {}
    span = {"begin": 0, "end": 2, "score": {"value": 1}}
    suggestion = {
        "comment": {"text": "hé 批量"},
        "attributeScores": {"TOXICITY": {"spanScores": [span]}},
        "clientToken": "批-1",
    }
    with build_google_client(shared_server, key) as service:
        batch = service.new_batch_http_request(lambda id, *outcome: responses.update({id: outcome}))
        for index in range(997):
            batch.add(
                service.comments().analyze(body=build_analyze_request([HAM, SPAM][index % 2]))
            )
        batch.add(
            service.comments().analyze(body=build_analyze_request("")),
            request_id="an empty one " * 9,
        )
        batch.add(service.comments().suggestscore(body=suggestion), request_id="taught")
        batch.execute()
    assert "COMMENT_EMPTY" in str(responses.pop("an empty one " * 9)[1])
    assert responses.pop("taught") == ({"clientToken": "批-1"}, None)
    assert [round(get_summary_score(response)) for response, _ in responses.values()] == (
        [0, 1] * 499
    )[:997]
    assert ("批-1", "hé 批量", "spam") in list_feedback_samples(shared_server.client, "toxicity")

    with (
        build_google_client(shared_server, "wrong") as service,
        pytest.raises(HttpError, match="not known"),
    ):
        batch = service.new_batch_http_request()
        batch.add(service.comments().analyze(body=build_analyze_request(SPAM)))
        batch.execute()


def test_google_client_analyzes_and_suggests_scores(shared_server, key):
    with build_google_client(shared_server, key) as service:
        comments = service.comments()
        assert (
            get_summary_score(comments.analyze(body=build_analyze_request(f"hé {SPAM}")).execute())
            > 0.9
        )
        assert get_summary_score(comments.analyze(body=build_analyze_request(HAM)).execute()) < 0.1
        suggestion = {
            "comment": {"text": "hé 你好"},
            "attributeScores": {"TOXICITY": {"summaryScore": {"value": 1}}},
            "clientToken": "google-1",
        }
        assert comments.suggestscore(body=suggestion).execute() == {"clientToken": "google-1"}
        with pytest.raises(HttpError, match="no model 'threat'"):
            comments.analyze(body=build_analyze_request(SPAM, ["THREAT"])).execute()
    assert ("google-1", "hé 你好", "spam") in list_feedback_samples(
        shared_server.client, "toxicity"
    )


def test_akismet_client_checks_and_submits_comments(shared_server, key):
    def list_stored_labels():
        return [
            label
            for _, text, label in list_feedback_samples(shared_server.client, "spam")
            if text == "hé 你好"
        ]

    with open_akismet_client(shared_server, key) as client:
        assert client.verify_key()
        assert client.comment_check(IP_ADDRESS, comment_content=SPAM) is akismet.CheckResponse.SPAM
        assert client.comment_check(IP_ADDRESS, comment_content=HAM) is akismet.CheckResponse.HAM
        assert client.submit_spam(IP_ADDRESS, comment_content="hé 你好", is_test=True)
        assert list_stored_labels() == []
        assert client.submit_spam(IP_ADDRESS, comment_content="hé 你好", is_test=False)
        assert list_stored_labels() == ["spam"]
        assert client.submit_ham(IP_ADDRESS, comment_content="hé 你好")
        assert list_stored_labels() == ["ham"]
        assert client.usage_limit()["limit"] == "none"


def test_akismet_client_reports_invalid_key(shared_server):
    with open_akismet_client(shared_server, "wrong") as client:
        assert not client.verify_key()
        with pytest.raises(akismet.APIKeyError):
            client.comment_check(IP_ADDRESS, comment_content=HAM)
