"""Intervals and tests that count both the patients tested and the training seeds.

This is the Obuchowski-Rockette model, with seeds as readers nested in aggregators. The input is `draws`,
[seeds, 1 + B]: a metric for each seed, first as observed and then under B reweightings of the patients.
All draws that enter one estimate must come from the same weights.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, stdtr, stdtrit

from milbench.reports.metrics import Floats

TAIL = 0.025
"""Every interval is a two-sided 95% one."""


def patient_weights(patients: int, resamples: int, seed: int) -> Floats:
    """[patients, 1 + resamples]: ones, then the Bayesian bootstrap's Exp(1), which never loses a class."""
    weights = np.random.default_rng(seed).standard_exponential((patients, 1 + resamples))
    weights[:, 0] = 1
    return weights


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    degrees_of_freedom: float

    @property
    def margin(self) -> float:
        return float(stdtrit(self.degrees_of_freedom, 1 - TAIL) * self.error)

    @property
    def p(self) -> float:
        """Two-sided, against a true value of zero."""
        if self.error == 0:
            return float(self.value == 0)
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.error))

    def interval(self, lowest: float, highest: float) -> tuple[float, float]:
        return max(self.value - self.margin, lowest), min(self.value + self.margin, highest)

    def proportion_interval(self, trials: int) -> tuple[float, float]:
        """On the logit scale, for a value in [0, 1].

        That scale fails at the ends: a perfect score does not vary under resampling, and a nearly perfect
        one gets all of [0, 1]. So the interval stays within the plain margin plus the exact binomial
        allowance for a perfect score in `trials` independent trials.
        """
        allowance = 1 - TAIL ** (1 / trials)
        low, high = self.value - self.value * allowance, self.value + (1 - self.value) * allowance
        low, high = max(low - self.margin, 0), min(high + self.margin, 1)
        if 0 < self.value < 1:
            centre, margin = logit(self.value), self.margin / (self.value * (1 - self.value))
            low, high = max(low, float(expit(centre - margin))), min(high, float(expit(centre + margin)))
        return min(low, self.value), max(high, self.value)


def estimate(draws: Floats, minus: Floats | None = None) -> Estimate:
    """The mean over seeds, or the difference of two such means. One seed adds no seed variance."""
    means = draws.mean(0) if minus is None else draws.mean(0) - minus.mean(0)
    patient_part, seed_part, spread = means[1:].var(ddof=1), 0.0, 0.0
    for aggregator in (draws,) if minus is None else (draws, minus):
        # Seeds that tie exactly, as accuracies can, say nothing of their variance. The bootstrap then stands whole.
        if np.ptp(aggregator[:, 0]) > 1e-12:
            seeds = len(aggregator)
            seed_variance = aggregator[:, 0].var(ddof=1) / seeds
            # How seeds differ from patient to patient is in their observed variance already.
            centred = aggregator[:, 1:] - aggregator[:, 1:].mean(1, keepdims=True)
            patient_part -= centred.var(0, ddof=1).mean() / seeds
            seed_part += seed_variance
            spread += seed_variance**2 / (seeds - 1)
    variance = max(patient_part, 0) + seed_part
    return Estimate(float(means[0]), float(variance**0.5), float(variance**2 / spread) if spread else np.inf)


def holm(p_values: Floats) -> Floats:
    """Holm's step-down adjustment. NaNs stay NaN and do not count towards the family."""
    order = np.argsort(p_values)
    remaining = np.isfinite(p_values).sum() - np.arange(len(order))
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.minimum(np.maximum.accumulate(remaining * p_values[order]), 1)
    return adjusted
