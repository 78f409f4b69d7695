"""Metrics of one label, for several seeds and under many weightings of the cases at once.

Each takes targets [n] (0 or 1), values [S, n] and weights [n, R], and returns [S, R]: NaN if undefined.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ECE_BINS = 15
EPSILON = float(np.finfo(np.float64).eps)


def auroc(targets: Floats, scores: Floats, weights: Floats) -> Floats:
    """The weighted share of (positive, negative) pairs in the right order, ties counting a half."""
    positives, negatives = np.flatnonzero(targets == 1), np.flatnonzero(targets == 0)
    result, positive_weights = np.full((len(scores), weights.shape[1]), np.nan), weights[positives]
    for row, own in zip(result, scores, strict=True) if len(positives) and len(negatives) else ():
        order = negatives[np.argsort(own[negatives], kind="stable")]
        below = _running_sums(weights, order)
        lower, upper = (np.searchsorted(own[order], own[positives], side) for side in ("left", "right"))
        beaten = below[lower] if np.array_equal(lower, upper) else (below[lower] + below[upper]) / 2
        row[:] = np.einsum("nr,nr->r", positive_weights, beaten) / (positive_weights.sum(0) * below[-1])
    return result


def average_precision(targets: Floats, scores: Floats, weights: Floats) -> Floats:
    """The weighted mean, over positives, of the precision at that positive's score."""
    positives, negatives = np.flatnonzero(targets == 1), np.flatnonzero(targets == 0)
    result, positive_weights = np.full((len(scores), weights.shape[1]), np.nan), weights[positives]
    for row, own in zip(result, -scores, strict=True) if len(positives) and len(negatives) else ():
        orders = (cases[np.argsort(own[cases], kind="stable")] for cases in (positives, negatives))
        hits, calls = (_running_sums(weights, o)[np.searchsorted(own[o], own[positives], "right")] for o in orders)
        calls += hits
        hits /= calls
        row[:] = np.einsum("nr,nr->r", positive_weights, hits) / positive_weights.sum(0)
    return result


def accuracy(targets: Floats, decisions: Floats, weights: Floats) -> Floats:
    return _ratio(decisions == targets, np.ones_like(targets), weights)


def sensitivity(targets: Floats, decisions: Floats, weights: Floats) -> Floats:
    return _ratio(decisions * targets, targets, weights)


def specificity(targets: Floats, decisions: Floats, weights: Floats) -> Floats:
    return sensitivity(1 - targets, 1 - decisions, weights)


def balanced_accuracy(targets: Floats, decisions: Floats, weights: Floats) -> Floats:
    return (sensitivity(targets, decisions, weights) + specificity(targets, decisions, weights)) / 2


def f1(targets: Floats, decisions: Floats, weights: Floats) -> Floats:
    """Undefined without positives, like the sensitivity that it is made from."""
    return _ratio(2 * decisions * targets, (decisions + targets) * targets.any(), weights)


def brier(targets: Floats, probabilities: Floats, weights: Floats) -> Floats:
    return _ratio((probabilities - targets) ** 2, np.ones_like(targets), weights)


def log_loss(targets: Floats, probabilities: Floats, weights: Floats) -> Floats:
    of_the_truth = np.where(targets == 1, probabilities, 1 - probabilities).clip(EPSILON, 1 - EPSILON)
    return _ratio(-np.log(of_the_truth), np.ones_like(targets), weights)


def ece(targets: Floats, probabilities: Floats, weights: Floats) -> Floats:
    """Σ over 15 equal-width bins of the bin's share × |mean probability − frequency of positives|."""
    errors = (ece_bins(probabilities)[:, None] == np.arange(ECE_BINS)[:, None]) * (probabilities - targets)[:, None]
    gaps = _ratio(errors.reshape(len(errors) * ECE_BINS, -1), np.ones_like(targets), weights)
    return np.asarray(np.abs(gaps).reshape(len(errors), ECE_BINS, -1).sum(1))


def ece_bins(probabilities: Floats) -> Floats:
    return np.minimum(np.floor(probabilities * ECE_BINS), ECE_BINS - 1)


def macro_auroc(targets: Floats, scores: Floats) -> float:
    """The mean AUROC over the columns of [n, C] arrays where it is defined. NaN targets are left out."""
    unweighted = np.ones((len(targets), 1))
    values = [auroc(truth, own[None], unweighted).item() for truth, own in zip(targets.T, scores.T, strict=True)]
    return float(np.nanmean(values)) if np.isfinite(values).any() else np.nan


def slide_mean(targets: Floats, values: Floats, weights: Floats) -> Floats:
    """Of scores that each slide has by itself."""
    return _ratio(values, np.ones_like(targets), weights)


def _running_sums(weights: Floats, order: NDArray[np.intp]) -> Floats:
    """Row k is the weight of the first k cases in `order`. Adding whole rows is several times faster than cumsum."""
    sums = np.empty((len(order) + 1, weights.shape[1]))
    sums[0] = 0
    for before, after, case in zip(sums, sums[1:], order.tolist(), strict=False):
        np.add(before, weights[case], out=after)
    return sums


def _ratio(numerators: Floats, denominators: Floats, weights: Floats) -> Floats:
    sums = np.vstack([numerators, denominators]) @ weights
    with np.errstate(invalid="ignore"):
        return np.asarray(sums[: len(numerators)] / sums[len(numerators) :])


@dataclass(frozen=True)
class Metric:
    title: str
    function: Callable[[Floats, Floats, Floats], Floats]
    reads: Literal["probabilities", "decisions", "thresholded", "recalibrated"] = "probabilities"
    """Decisions are at 0.5 or for the top class. Thresholds and recalibration come from validation."""
    scale: Literal["logit", "log", "linear"] = "logit"
    """The scale on which its interval is symmetric."""
    higher_is_better: bool = True
    highest: float = 1
    needs_positive_class: bool = False
    """Whether it changes when a binary task's two classes swap."""


METRICS = {
    "auroc": Metric("AUROC", auroc),
    "average_precision": Metric("Average precision", average_precision, needs_positive_class=True),
    "accuracy": Metric("Accuracy", accuracy, "decisions"),
    "balanced_accuracy": Metric("Balanced accuracy", balanced_accuracy, "thresholded"),
    "f1": Metric("F1", f1, "thresholded", needs_positive_class=True),
    "sensitivity": Metric("Sensitivity", sensitivity, "thresholded", needs_positive_class=True),
    "specificity": Metric("Specificity", specificity, "thresholded", needs_positive_class=True),
    "brier": Metric("Brier score", brier, scale="log", higher_is_better=False),
    "log_loss": Metric("Log loss", log_loss, scale="log", higher_is_better=False, highest=np.inf),
    "ece": Metric("ECE", ece, scale="linear", higher_is_better=False),
    "ece_recalibrated": Metric("Recalibrated ECE", ece, "recalibrated", scale="linear", higher_is_better=False),
}
LOCALISATION = {
    "attention_auroc": Metric("Attention AUROC", slide_mean),
    "attention_precision": Metric("Top-5% precision", slide_mean),
}
"""These come from attention, not from predictions."""
ALL_METRICS = METRICS | LOCALISATION
