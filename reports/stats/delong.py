"""DeLong's test of two AUROCs measured on the same cases."""

import numpy as np
from numpy.typing import NDArray

from milbench.reports.stats.inference import Estimate
from milbench.reports.stats.metrics import Floats


def delong(targets: Floats, first: Floats, second: Floats, patients: NDArray[np.integer]) -> Estimate:
    """AUROC(first) − AUROC(second). Nothing is resampled, and training randomness is not counted.

    Slides of one patient are summed as in Obuchowski's (1997) extension to clustered data, which is DeLong's
    own test when each patient has one slide.
    """
    _, patient = np.unique(patients, return_inverse=True)
    gaps = _placements(targets, first) - _placements(targets, second)
    difference = float(gaps[targets == 1].mean())
    variance, parts = 0.0, []
    for members in targets == 1, targets == 0:
        parts.append(np.bincount(patient, (gaps - difference) * members) / members.sum())
        count = len(np.unique(patient[members]))
        variance += count / (count - 1) * (parts[-1] ** 2).sum()
    variance += 2 * len(parts[0]) / (len(parts[0]) - 1) * (parts[0] * parts[1]).sum()
    return Estimate(difference, max(variance, 0), 0, 0, 0)


def _placements(targets: Floats, scores: Floats) -> Floats:
    """For each case, the share of the other class that it is rightly ordered against, ties counting a half."""

    def share_below(others: Floats) -> Floats:
        lower, upper = (np.searchsorted(np.sort(others), scores, side) for side in ("left", "right"))
        return (lower + upper) / (2 * len(others))

    return np.where(targets == 1, share_below(scores[targets == 0]), 1 - share_below(scores[targets == 1]))
