import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from milbench.reports import metrics


@st.composite
def scored_slides(draw):
    """Both classes, many ties, and two weightings."""
    rng, count = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(2, 60))
    targets = np.r_[0.0, 1.0, rng.integers(2, size=count - 2)]
    return targets, rng.random(count).round(draw(st.sampled_from([0, 1, 9]))), rng.exponential(size=(count, 2))


@given(scored_slides())
def test_auroc_equals_scikit_learns(slides):
    targets, scores, weights = slides
    expected = [sklearn.roc_auc_score(targets, scores, sample_weight=column) for column in weights.T]
    np.testing.assert_allclose(metrics.auroc(targets, scores, weights), expected, atol=1e-12)


@given(scored_slides())
def test_accuracy_equals_scikit_learns(slides):
    targets, scores, weights = slides
    expected = [sklearn.accuracy_score(targets, scores.round(), sample_weight=column) for column in weights.T]
    np.testing.assert_allclose(metrics.accuracy(targets, scores.round(), weights), expected, atol=1e-12)


def test_ece_worked_example():
    # Bins: {0.01, 0.03} is off by |0.01 − 0.97|, {0.5} by 0.5, and {0.95, 1.0} by |−0.05 + 1|.
    targets, probabilities = np.array([0.0, 1, 0, 1, 0]), np.array([0.01, 0.03, 0.5, 0.95, 1.0])
    weights = np.array([[1, 1, 1, 1, 1], [1, 0, 2, 0, 1.0]]).T
    assert metrics.ece(targets, probabilities, weights) == pytest.approx([2.41 / 5, 2.01 / 4])


def test_macro_auroc_leaves_out_unknown_targets_and_undefined_labels():
    targets = np.array([[0, 1], [1, 1], [np.nan, 1], [0, 1]])
    scores = np.array([[0.1, 0.5], [0.4, 0.5], [0.0, 0.5], [0.9, 0.5]])
    assert metrics.macro_auroc(targets, scores) == 0.5
    assert np.isnan(metrics.macro_auroc(targets[:, 1:], scores[:, 1:]))
