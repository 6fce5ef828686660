import numpy as np
from sklearn.linear_model import LogisticRegression

from bayesgate.bayes.auto import solver
from bayesgate.bayes.auto.simd import LANE_COUNT
from bayesgate.bayes.sparse import IMPLICIT_ONES, SparseMatrix


def to_sparse_matrix(dense):
    row_offsets = np.concatenate([[0], dense.sum(axis=1).cumsum()])
    _, feature_indices = dense.nonzero()
    return SparseMatrix(
        row_offsets, feature_indices.astype(np.int32), IMPLICIT_ONES, dense.shape[1]
    )


def test_each_lane_matches_scikit_learn_logistic_regression(monkeypatch):
    monkeypatch.setattr(solver, "_TOLERANCE", 1e-5)
    monkeypatch.setattr(solver, "_MAX_EPOCHS", 500)
    rng = np.random.default_rng(0)
    post_terms = rng.random((200, 20)) < 0.2
    term_features = np.hstack([np.eye(20, dtype=bool), rng.random((20, 10)) < 0.3])
    labels = rng.random((200, LANE_COUNT)) < 0.2 + 0.6 * post_terms[:, :LANE_COUNT]
    is_training = rng.random((200, LANE_COUNT)) < 0.8
    variances = rng.uniform(0.2, 2, (30, LANE_COUNT))
    problem = solver.Problem(
        targets=(2 * labels - 1).astype(np.float32),
        costs=(3 * is_training).astype(np.float32),
        scales=np.full(labels.shape, 0.5, np.float32),
        offsets=np.zeros(labels.shape, np.float32),
    )

    solution = solver.fit_weights(
        to_sparse_matrix(post_terms),
        to_sparse_matrix(term_features),
        problem,
        variances,
        np.arange(200),
    )

    design_matrix = np.column_stack([0.5 * post_terms @ term_features.astype(float), np.ones(200)])
    for lane in range(LANE_COUNT):
        prior_stds = np.sqrt(np.append(variances[:, lane], 1))
        reference = LogisticRegression(fit_intercept=False, tol=1e-9, max_iter=1000)
        reference.fit(
            design_matrix * prior_stds, labels[:, lane], sample_weight=3 * is_training[:, lane]
        )
        actual = np.append(solution.weights[:, lane], solution.intercepts[lane])
        np.testing.assert_allclose(actual, reference.coef_[0] * prior_stds, atol=5e-3)
