"""Selection of the model for `features`: by column or sparse, with absent as zero or missing."""

from collections.abc import Sequence

from bayesgate.domain.options import TrainOptions
from bayesgate.errors import InvalidError
from bayesgate.features.tabular.cells import NUMERIC_CODE
from bayesgate.ml.scoring.sparse import SparseSource
from bayesgate.ml.training.dataset import Dataset, TabularData
from bayesgate.ml.training.source_fit import SourceFit, compute_calibrated_loss
from bayesgate.ml.training.sparse import fit_sparse_source
from bayesgate.ml.training.splits import Split
from bayesgate.ml.training.tabular import fit_tabular_source

# Limits on modeling sparse features by column, which stores every zero.
_MAX_COLUMNS = 10_000
_MAX_AUTO_COLUMNS = 256
_MAX_FILLED_CELLS = 5_000_000

_MIN_ABSENT_RATIO = 0.1  # A table with fewer absent cells is not suspected of omitting its zeros.
_MAX_LOSS_RATIO = 0.95  # An alternative replaces the default model only if it is clearly better.


def fit_feature_sources(
    problems: Sequence[Dataset],
    records: TabularData,
    splits: Sequence[Split],
    options: TrainOptions,
) -> list[SourceFit]:
    """Return a fit for each of `problems`. They have the same rows, so they can share a table.

    The problem with the most balanced labels selects the kind of model.
    """
    pilot_problem = max(problems, key=lambda problem: problem.label_counts.min())
    pilot_fit = fit_feature_source(pilot_problem, records, splits, options)
    if len(problems) == 1:
        return [pilot_fit]
    if isinstance(pilot_fit.source, SparseSource):
        transform = pilot_fit.source.transform
        return [
            fit_sparse_source(problem, records, splits, options, transform) for problem in problems
        ]
    assert pilot_fit.feature_summary
    absent_is_zero = pilot_fit.feature_summary["absent"] == "zero"
    return [
        fit_tabular_source(
            problem, records, splits, options, absent_is_zero=absent_is_zero, with_cut_points=False
        )
        for problem in problems
    ]


def fit_feature_source(
    dataset: Dataset, records: TabularData, splits: Sequence[Split], options: TrainOptions
) -> SourceFit:
    """Fit the model that `options` specifies, or for `auto` the best by cross-validation."""
    is_refined = options.algorithm_spec.is_refined
    column_count = len(records.collector.column_names)
    cell_count = column_count * dataset.labels.size

    def fit_columns(*, absent_is_zero: bool) -> SourceFit:
        if records.collector.is_sparse:
            _check_column_model_size(column_count, cell_count if absent_is_zero else 0, options)
        return fit_tabular_source(dataset, records, splits, options, absent_is_zero=absent_is_zero)

    if not records.collector.is_sparse:
        default_fit = fit_columns(absent_is_zero=options.absent_features == "zero")
        has_alternative = options.absent_features == "auto" and _may_omit_zeros(records, cell_count)
    elif not column_count:
        raise InvalidError("no_samples", "No sample has a feature value. Upload some that do.")
    elif options.absent_features == "missing":
        return fit_columns(absent_is_zero=False)
    elif options.algorithm_spec.numeric_mode in ("normal", "bins"):
        return fit_columns(absent_is_zero=True)
    else:
        default_fit = fit_sparse_source(dataset, records, splits, options)
        has_alternative = column_count <= _MAX_AUTO_COLUMNS
    if not (is_refined and has_alternative and cell_count <= _MAX_FILLED_CELLS):
        return default_fit

    alternative_fit = fit_columns(absent_is_zero=True)
    default_loss = compute_calibrated_loss(dataset, splits, default_fit.held_out_scores)
    alternative_loss = compute_calibrated_loss(dataset, splits, alternative_fit.held_out_scores)
    return alternative_fit if alternative_loss < _MAX_LOSS_RATIO * default_loss else default_fit


def _may_omit_zeros(records: TabularData, cell_count: int) -> bool:
    """Return whether a table has many absent cells, and numbers of which none is zero."""
    cells = records.cells
    numbers = cells.numbers[cells.codes == NUMERIC_CODE]
    has_absent_cells = cells.codes.size <= (1 - _MIN_ABSENT_RATIO) * cell_count
    return bool(has_absent_cells and numbers.size and numbers.all())


def _check_column_model_size(column_count: int, filled_count: int, options: TrainOptions) -> None:
    """Raise `InvalidError` if sparse features are too many to model by column."""
    if column_count <= _MAX_COLUMNS and filled_count <= _MAX_FILLED_CELLS:
        return
    cause = options.algorithm if filled_count else 'absent_features "missing"'
    detail = (
        f"{cause} models each feature separately, and takes at most {_MAX_COLUMNS:,} features and "
        f"{_MAX_FILLED_CELLS:,} cells including zeros; these samples have {column_count:,} sparse "
        'features. Use auto, multinomial, complement or bernoulli, with absent_features "zero".'
    )
    raise InvalidError("wrong_algorithm", detail)
