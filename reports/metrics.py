"""Metrics of one label under many weightings of the slides at once.

Each takes targets [n] (0 or 1), scores [n] and weights [n, R], and returns R values: NaN if undefined.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ECE_BINS = 15


def auroc(targets: Floats, scores: Floats, weights: Floats) -> Floats:
    """The weighted share of (positive, negative) pairs in the right order, ties counting a half."""
    positives, negatives = np.flatnonzero(targets == 1), np.flatnonzero(targets == 0)
    if not len(positives) or not len(negatives):
        return np.full(weights.shape[1], np.nan)
    negatives = negatives[np.argsort(scores[negatives], kind="stable")]
    # Row k is the weight of the k lowest negatives. Adding whole rows is several times faster than cumsum.
    below = np.zeros((len(negatives) + 1, weights.shape[1]))
    for rank, slide in enumerate(negatives):
        np.add(below[rank], weights[slide], out=below[rank + 1])
    lower, upper = (np.searchsorted(scores[negatives], scores[positives], side) for side in ("left", "right"))
    beaten = below[lower] if np.array_equal(lower, upper) else (below[lower] + below[upper]) / 2
    positive_weights = weights[positives]
    return np.asarray(np.einsum("nr,nr->r", positive_weights, beaten) / (positive_weights.sum(0) * below[-1]))


def accuracy(targets: Floats, decisions: Floats, weights: Floats) -> Floats:
    """The weighted share of 0/1 decisions that equal their targets."""
    return _weighted_means((targets == decisions)[None].astype(float), weights).ravel()


def ece(targets: Floats, probabilities: Floats, weights: Floats) -> Floats:
    """Σ over 15 equal-width bins of the bin's share × |mean probability − frequency of positives|."""
    errors = np.zeros((ECE_BINS, len(targets)))
    bins = np.minimum((probabilities * ECE_BINS).astype(int), ECE_BINS - 1)
    errors[bins, np.arange(len(targets))] = probabilities - targets
    return np.asarray(np.abs(_weighted_means(errors, weights)).sum(0))


def macro_auroc(targets: Floats, scores: Floats) -> float:
    """The mean AUROC over the columns of [n, C] arrays where it is defined. NaN targets are left out."""
    unweighted = np.ones((len(targets), 1))
    values = np.concatenate([auroc(*label, unweighted) for label in zip(targets.T, scores.T, strict=True)])
    return float(np.nanmean(values)) if np.isfinite(values).any() else np.nan


def _weighted_means(rows: Floats, weights: Floats) -> Floats:
    sums = np.vstack([rows, np.ones(len(weights))]) @ weights
    with np.errstate(invalid="ignore"):
        return np.asarray(sums[:-1] / sums[-1])
