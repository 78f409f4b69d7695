"""Thresholds and recalibration: fitted on each run's validation cases, and applied to its others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from milbench.reports.panels import Panel
from milbench.reports.stats.metrics import EPSILON, Floats


def youden_threshold(targets: Floats, scores: Floats) -> float:
    """The midpoint between two scores with the best sensitivity + specificity; among equals, nearest to 0.5."""
    distinct, rank = np.unique(scores, return_inverse=True)
    if len(distinct) == 1:
        return 0.5
    positives, negatives = (np.bincount(rank, targets == value).cumsum() for value in (1, 0))
    gain = (negatives * positives[-1] - positives * negatives[-1])[:-1]
    best = ((distinct[:-1] + distinct[1:]) / 2)[gain == gain.max()]
    return float(best[np.abs(best - 0.5).argmin()])


def platt_scaling(targets: Floats, probabilities: Floats) -> Callable[[Floats], Floats]:
    """A logistic regression on the logit. Platt's softened targets keep it finite on separable data."""
    positives = targets.sum()
    soft = np.where(targets == 1, (positives + 1) / (positives + 2), 1 / (len(targets) - positives + 2))
    design, coefficients = np.stack([_logits(probabilities), np.ones_like(soft)], 1), np.zeros(2)

    def loss(candidate: Floats) -> float:
        return float((np.logaddexp(0, design @ candidate) - soft * (design @ candidate)).sum())

    for _ in range(50):
        fitted = expit(design @ coefficients)
        step = np.linalg.lstsq(design.T * (fitted * (1 - fitted)) @ design, design.T @ (fitted - soft))[0]
        current = loss(coefficients)
        while loss(coefficients - step) > current + 1e-9:
            step /= 2
        coefficients -= step
        if np.abs(step).max() < 1e-7:
            break
    return lambda others: expit(coefficients[0] * _logits(others) + coefficients[1])


def _logits(probabilities: Floats) -> Floats:
    return np.asarray(logit(probabilities.clip(EPSILON, 1 - EPSILON)))


@dataclass(frozen=True)
class Readings:
    """What the metrics read of a panel, each [C, S, n]."""

    panel: Panel
    validation: Panel | None = None

    @cached_property
    def leaking(self) -> np.ndarray:
        """The validation cases whose patient is scored in the same fold. Nothing is fitted on them."""
        if self.validation is None:
            return np.zeros(0, bool)
        tested, selected = (each.folds.astype(np.int64) << 32 | each.patients for each in (self.panel, self.validation))
        return np.isin(selected, tested)

    @property
    def probabilities(self) -> Floats:
        return self.panel.probabilities

    @property
    def decisions(self) -> Floats:
        if self.panel.single_label:
            classes = np.arange(len(self.panel.labels))[:, None, None]
            return np.asarray(self.probabilities.argmax(0) == classes, float)
        return np.asarray(self.probabilities >= 0.5, float)

    @cached_property
    def thresholded(self) -> Floats:
        """A multi-class task keeps its top class, and a run without usable validation cases keeps 0.5."""
        decisions = self.decisions
        for cell, targets, scores in () if self.panel.single_label else self._runs():
            decisions[cell] = self.probabilities[cell] >= youden_threshold(targets, scores)
        return decisions

    @cached_property
    def recalibrated(self) -> Floats:
        """NaN for a run without usable validation cases."""
        recalibrated = np.full_like(self.probabilities, np.nan)
        for cell, targets, scores in self._runs():
            recalibrated[cell] = platt_scaling(targets, scores)(self.probabilities[cell])
        return recalibrated

    def _runs(self) -> Iterator[tuple[tuple[int, int, np.ndarray], Floats, Floats]]:
        """Each run and label's place in the panel, with its validation targets and scores if both classes occur."""
        ours, theirs = self.panel, self.validation
        if theirs is None:
            return
        seeds = [(index, theirs.seeds.index(seed)) for index, seed in enumerate(ours.seeds) if seed in theirs.seeds]
        for label, name in enumerate(ours.labels):
            for fold in np.unique(ours.folds) if name in theirs.labels else ():
                targets, scores = (x[theirs.labels.index(name)] for x in (theirs.targets, theirs.probabilities))
                usable = (theirs.folds == fold) & ~np.isnan(targets) & ~self.leaking
                if len(np.unique(targets[usable])) == 2:
                    for seed, their_seed in seeds:
                        yield (label, seed, ours.folds == fold), targets[usable], scores[their_seed, usable]
