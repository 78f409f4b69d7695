"""The points of ROC, precision-recall and reliability curves, from a label's targets and probabilities."""

from collections.abc import Callable, Iterator

import numpy as np

from milbench.reports.panels import Panel
from milbench.reports.stats.metrics import Floats, ece_bins

Curve = tuple[Floats, Floats]
Tracer = Callable[[Panel, int, Floats], Curve | None]
"""Takes a panel, a label's position and probabilities [S, n]. None where the curve is undefined."""

_GRID = np.linspace(0, 1, 201)


def roc(panel: Panel, label: int, probabilities: Floats) -> Curve | None:
    """Sensitivity at each false positive rate, averaged over runs."""
    heights = [
        np.interp(_GRID, np.r_[0, false / false[-1]], np.r_[0, true / true[-1]])
        for true, false in _counts(panel, label, probabilities)
    ]
    return (np.r_[0, _GRID], np.r_[0, np.mean(heights, axis=0)]) if heights else None


def precision_recall(panel: Panel, label: int, probabilities: Floats) -> Curve | None:
    """Precision where each recall is first reached, averaged over runs."""
    heights = [
        (true / (true + false))[np.searchsorted(true / true[-1], _GRID[1:])]
        for true, false in _counts(panel, label, probabilities)
    ]
    return (_GRID[1:], np.mean(heights, axis=0)) if heights else None


def reliability(panel: Panel, label: int, probabilities: Floats) -> Curve | None:
    """The frequency of positives against the mean probability, in bins that all runs share."""
    targets = np.broadcast_to(panel.targets[label], probabilities.shape)
    usable = np.isfinite(targets + probabilities)
    bins = ece_bins(probabilities[usable]).astype(int)
    filled, sizes = np.unique(bins, return_counts=True)
    means = (np.bincount(bins, values[usable])[filled] / sizes for values in (probabilities, targets))
    return (next(means), next(means)) if len(filled) else None


def _counts(panel: Panel, label: int, probabilities: Floats) -> Iterator[Curve]:
    """For each run with both classes: true and false positives as the threshold falls through its scores."""
    for fold in np.unique(panel.folds):
        cases = (panel.folds == fold) & ~np.isnan(panel.targets[label])
        targets = panel.targets[label, cases]
        for scores in probabilities[:, cases] if len(np.unique(targets)) == 2 else ():
            _, rank = np.unique(-scores, return_inverse=True)
            yield np.bincount(rank, targets).cumsum(dtype=float), np.bincount(rank, 1 - targets).cumsum(dtype=float)
