"""Compare the Perspective and Akismet routes with /classify, for each way to send the key."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from urllib.parse import urlencode

import httpx2

from benchmarks.load import LoadTarget, build_classify_target, encode_json_bodies
from benchmarks.speed.context import SpeedContext
from benchmarks.speed.report import Baseline, ResultRow, build_ratio_row

_FORM_CONTENT_TYPE = "application/x-www-form-urlencoded"
_SITE_FIELDS = {"blog": "https://blog.example", "user_ip": "192.0.2.1"}
# WordPress sends about this many additional fields.
_EXTRA_FIELDS = {f"HTTP_FIELD_{index}": "text/html, */*; q=0.8" for index in range(40)}


def measure_integrations(context: SpeedContext) -> Iterator[ResultRow]:
    yield from _compare_with_classify(context, "davidson")
    # Percent-encoding expands a Chinese character to nine bytes.
    yield from _compare_with_classify(context, "cold", "Perspective, query", "Akismet, field")


def _compare_with_classify(
    context: SpeedContext, model: str, *target_names: str
) -> Iterator[ResultRow]:
    """Yield a row for each of `target_names`, or for every target if none is given."""
    texts = context.ensure_default_model(model).test.texts
    key_body = {"name": "back end", "role": "classify", "models": [model], "short": True}
    key = context.service.send_request("POST", "/keys", json=key_body).json()["key"]
    url = context.service.server.url
    targets = _build_perspective_targets(url, key, model, texts)
    targets |= _build_akismet_targets(url, key, texts)
    if target_names:
        targets = {name: targets[name] for name in target_names}
    for target in targets.values():
        _validate_response(target)
    classify_target = build_classify_target(context.service, model, texts)
    classify_load, *loads = context.measure_median_loads(classify_target, *targets.values())
    baseline = Baseline("/classify", classify_load.requests_per_second)
    for name, load in zip(targets, loads, strict=True):
        yield build_ratio_row(
            f"{name}, {model}", "requests/s", load.requests_per_second, baseline, min_ratio=0.5
        )


def _build_perspective_targets(
    url: str, key: str, model: str, texts: Sequence[str]
) -> dict[str, LoadTarget]:
    fields = {"requestedAttributes": {model.upper(): {}}, "languages": ["en"], "doNotStore": True}
    bodies = encode_json_bodies({"comment": {"text": text}, **fields} for text in texts)
    path = "/v1alpha1/comments:analyze"
    return {
        "Perspective, query": LoadTarget(f"{url}{path}?key={key}", bodies),
        "Perspective, header": LoadTarget(url + path, bodies, {"X-Goog-Api-Key": key}),
        "Perspective, path prefix": LoadTarget(f"{url}/{key}{path}", bodies),
    }


def _build_akismet_targets(url: str, key: str, texts: Sequence[str]) -> dict[str, LoadTarget]:
    def build_target(base_url: str, fields: Mapping[str, str]) -> LoadTarget:
        bodies = [urlencode({**_SITE_FIELDS, **fields, "comment_content": text}) for text in texts]
        return LoadTarget(f"{base_url}/1.1/comment-check", bodies, content_type=_FORM_CONTENT_TYPE)

    host_header = {"Host": f"{key}.nb.example"}
    return {
        "Akismet, field": build_target(url, {"api_key": key}),
        "Akismet, field among 40 more": build_target(url, {"api_key": key, **_EXTRA_FIELDS}),
        "Akismet, host label": replace(build_target(url, {}), headers=host_header),
        "Akismet, path prefix": build_target(f"{url}/{key}", {}),
    }


def _validate_response(target: LoadTarget) -> None:
    """Raise unless `target` returns a prediction.

    Akismet errors also have status 200, so wrk would count them as successful requests.
    """
    body = target.bodies[0]
    text = httpx2.post(target.url, content=body, headers=target.headers, trust_env=False).text
    if text not in ("true", "false") and "summaryScore" not in text:
        raise RuntimeError(f"Expected a prediction from the integration route, got {text!r}.")
