"""Short seeded runs of each fuzz target, without bounds checks. See docs/development.md."""

import random

import pytest

from tests.fuzz import targets
from tests.fuzz.mutation import DataProvider
from tests.support.api import assert_success, parse_error


@pytest.mark.parametrize("target", [targets.fuzz_tokenizer, targets.fuzz_model_file])
def test_fuzz_target_accepts_random_bytes(target):
    rng = random.Random(0)
    for _ in range(150):
        target(rng.randbytes(rng.randrange(30)))


def test_upload_target_accepts_mutated_seeds():
    rng = random.Random(0)
    for seed in targets.build_upload_seeds():
        for _ in range(15):
            offset = rng.randrange(3, len(seed))
            targets.fuzz_uploads(
                seed[:offset] + rng.randbytes(1) + seed[offset + rng.randrange(9) :]
            )


def test_mutated_model_file_is_rejected_or_fully_usable(idle_client, request):
    rng = random.Random(0)
    imported_count = 0
    for index in range(600 if request.config.getoption("full") else 40):
        file = targets.build_mutated_export(DataProvider(rng.randbytes(9)))
        path = f"/models/m{index}"
        response = idle_client.post(f"{path}/versions", content=file)
        if not response.is_success:
            assert parse_error(response) == (422, "bad_model_file")
            continue
        imported_count += 1
        for path_suffix in ("", "/versions", "/review"):
            assert_success(idle_client.get(path + path_suffix))
        schema = assert_success(response)["shape"]
        item = {"text": "cheap"} if schema["posts"] else {}
        item |= {"features": [1] * len(schema["columns"])} if schema["columns"] else {}
        for route, body in (
            ("/classify", {"model": f"m{index}", "explain": True}),
            (f"{path}/feedback", {"label": "ham", "new_label": True}),
        ):
            assert idle_client.post(route, json=body | item).status_code in (200, 422)
        assert_success(idle_client.delete(path))
    assert imported_count
