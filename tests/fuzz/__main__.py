"""Runs one fuzz target under atheris, with numba's bounds checks enabled.

Usage: python -m tests.fuzz TARGET [libFuzzer options]
"""

import inspect
import os
import sys
from pathlib import Path

import atheris

CACHE_DIRECTORY = Path(".fuzz_cache")

# numba reads these variables once, at import. Its cache key omits the bounds-check setting, so
# checked kernels need a separate cache directory.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(CACHE_DIRECTORY.absolute() / "numba")


def run_fuzzer(target_name, fuzzer_options):
    # numba cannot compile instrumented code, so modules that define kernels are not instrumented.
    from bayesgate.ml.serialization import model_file

    for _, function in inspect.getmembers(model_file, inspect.isfunction):
        if function.__module__ == model_file.__name__:
            atheris.instrument_func(function)
    with atheris.instrument_imports(include=["bayesgate.files"]):
        from tests.fuzz import targets

    has_kernels = target_name != "uploads"
    if has_kernels and not targets.is_bounds_checking_enabled():
        sys.exit("numba's bounds checks are disabled, so out-of-bounds reads would be undetected.")
    corpus_directory = CACHE_DIRECTORY / target_name
    corpus_directory.mkdir(parents=True, exist_ok=True)
    seeds = targets.build_upload_seeds() if target_name == "uploads" else [bytes(range(256))]
    for index, seed in enumerate(seeds):
        (corpus_directory / f"seed-{index}").write_bytes(seed)
    target = targets.TARGETS[target_name]
    target(b"\1")  # Compile the kernels first, so that compilation does not trigger the timeout.
    arguments = [
        sys.argv[0],
        str(corpus_directory),
        f"-artifact_prefix={corpus_directory}-",
        *["-timeout=60", "-rss_limit_mb=2048", "-len_control=0", "-max_len=2048"],
        *fuzzer_options,
    ]
    atheris.Setup(arguments, atheris.instrument_func(target))
    atheris.Fuzz()


run_fuzzer(sys.argv[1], sys.argv[2:])
