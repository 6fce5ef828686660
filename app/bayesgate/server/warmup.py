"""`python -m bayesgate.server.warmup` compiles every kernel into the cache."""

from bayesgate import ml
from bayesgate.api import columnar_json
from bayesgate.features.rule_compiler import CompiledRules
from bayesgate.features.tokenizer import unicode_tables
from bayesgate.serving.prefilter import compute_prefilter_hashes


def compile_kernels(*, training: bool) -> None:
    """Compile or load the scoring and JSON kernels and, with `training`, all other kernels too."""
    ml.warm_up_kernels(training=training)
    columnar_json.warm_up_kernel()
    if training:  # These kernels first run off the event loop, so startup can skip them.
        CompiledRules(unicode_tables.build_blank_tables(), [])
        compute_prefilter_hashes([])


if __name__ == "__main__":
    compile_kernels(training=True)
