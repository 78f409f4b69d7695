"""Every aggregator's metrics under one shared bootstrap of the patients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from milbench.reports import metrics
from milbench.reports.inference import patient_weights
from milbench.reports.metrics import Floats
from milbench.reports.predictions import MACRO, SETTING, PredictionsError, checked

METRICS = {"auroc": metrics.auroc, "accuracy": metrics.accuracy, "ece": metrics.ece}
MIN_CLASS_PATIENTS = 5
MAX_RESAMPLES = 100_000


@dataclass(frozen=True)
class Score:
    """One metric of one label, or its macro mean."""

    draws: Floats
    """[seeds, 1 + B], averaged over the folds where it is defined; NaN if there is none."""
    labels: list[str]
    folds: int
    slides: int
    patients: int
    smallest_class: int
    """Patients in the rarest class, across the folds."""

    @property
    def has_interval(self) -> bool:
        return self.folds > 0 and self.smallest_class >= MIN_CLASS_PATIENTS


@dataclass(frozen=True)
class Entrant:
    """One aggregator in one setting."""

    name: str
    tested: pd.MultiIndex
    """Its (fold, slide) pairs."""
    scores: dict[tuple[str, str], Score]
    """By label and metric."""

    def scored_like(self, other: "Entrant") -> bool:
        ours, theirs = ({key: score.slides for key, score in each.scores.items()} for each in (self, other))
        return self.tested.equals(other.tested) and ours == theirs


@dataclass(frozen=True)
class Setting:
    key: dict[str, str]
    """Its backbone, magnification and part."""
    entrants: list[Entrant]


def resample(predictions: pd.DataFrame, names: Sequence[str], resamples: int, seed: int) -> Iterator[Setting]:
    """Score the metrics `names`. All the settings of a part share one matrix of patient weights."""
    if unknown := [name for name in names if name not in METRICS]:
        raise PredictionsError(f"Unknown metric {unknown[0]!r}. Choose from: {', '.join(METRICS)}.")
    if not 2 <= resamples <= MAX_RESAMPLES:
        raise PredictionsError(f"resamples must be from 2 to {MAX_RESAMPLES:,}, not {resamples}.")
    for _, part in checked(predictions).groupby("part"):
        patient, patients = pd.factorize(part["patient_id"], sort=True)
        weights = patient_weights(len(patients), resamples, seed)
        for key, rows in part.assign(patient=patient).groupby(SETTING, sort=False):
            entrants = [
                _entrant(str(name), own, names, weights) for name, own in rows.groupby("aggregator", sort=False)
            ]
            yield Setting(dict(zip(SETTING, map(str, key), strict=True)), entrants)


@dataclass(frozen=True)
class _Panel:
    """An aggregator's predictions as arrays over its n (fold, slide) pairs."""

    tested: pd.MultiIndex
    labels: list[str]
    patients: NDArray[np.intp]
    targets: Floats
    """[C, n]."""
    probabilities: Floats
    """[C, seeds, n]."""
    single_label: bool

    def score(self, draws: Floats, folds: int, labels: list[int]) -> Score:
        targets = self.targets[labels]
        known = ~np.isnan(targets).all(0)
        classes = [len(set(self.patients[row == value].tolist())) for row in targets for value in (0, 1)]
        return Score(
            draws,
            labels=[self.labels[label] for label in labels],
            folds=folds,
            slides=len(np.unique(self.tested.codes[1][known])),
            patients=len(np.unique(self.patients[known])),
            smallest_class=min(classes, default=0),
        )

    def measure(self, name: str, targets: Floats, values: Floats, weights: Floats) -> tuple[Floats, int]:
        """A metric for each seed's row of `values`, as the mean over folds, and how many folds define it."""
        per_fold, fold_of = [], np.asarray(self.tested.codes[0])
        for fold in np.unique(fold_of):
            rows = np.flatnonzero((fold_of == fold) & ~np.isnan(targets))
            slide_weights = weights[self.patients[rows]]
            per_fold.append(np.array([METRICS[name](targets[rows], seed[rows], slide_weights) for seed in values]))
        defined = [draws for draws in per_fold if np.isfinite(draws[0, 0])]
        return np.mean(defined or per_fold, axis=0), len(defined)


def _panel(name: str, rows: pd.DataFrame) -> _Panel:
    labels = list(rows["label"].unique())
    by_slide = rows.groupby(["fold", "slide_id"])
    slide, first = by_slide.ngroup().to_numpy(), by_slide["patient"].first()
    label = pd.Index(labels).get_indexer(pd.Index(rows["label"]))
    seed, seeds = pd.factorize(rows["seed"], sort=True)
    targets = np.full((len(labels), len(first)), np.nan)
    targets[label, slide] = rows["target"]
    probabilities = np.full((len(labels), len(seeds), len(first)), np.nan)
    probabilities[label, seed, slide] = rows["probability"]
    if (np.isnan(probabilities) & ~np.isnan(targets)[:, None]).any():
        raise PredictionsError(
            f"The seeds of {name!r} were scored on different slides. Keep one split for all seeds, or give each "
            "split its own fold number."
        )
    if "task" in rows:
        single_label = bool((rows["task"] == "multiclass").all())
    else:
        one_hot = bool((np.nansum(targets, 0) <= 1).all())
        single_label = len(labels) > 1 and one_hot and np.allclose(probabilities.sum(0), 1, atol=0.01)
    assert isinstance(first.index, pd.MultiIndex)
    return _Panel(first.index, labels, first.to_numpy(np.intp), targets, probabilities, single_label)


def _entrant(name: str, rows: pd.DataFrame, metric_names: Sequence[str], weights: Floats) -> Entrant:
    panel, scores = _panel(name, rows), {}
    every_label = range(len(panel.labels))
    top_class = panel.probabilities.argmax(0)
    decisions = [top_class == label for label in every_label] if panel.single_label else panel.probabilities >= 0.5
    for metric in metric_names:
        values = np.asarray(decisions, float) if metric == "accuracy" else panel.probabilities
        own = [panel.score(*panel.measure(metric, panel.targets[k], values[k], weights), [k]) for k in every_label]
        covered = [label for label in every_label if own[label].folds]
        draws = np.mean([own[label].draws for label in covered or every_label], axis=0)
        if metric == "accuracy" and panel.single_label:
            # Accuracy over several classes means the top class being right, not a mean of one-vs-rest scores.
            true_class = np.where(np.isnan(panel.targets[0]), np.nan, panel.targets.argmax(0))
            draws, _ = panel.measure(metric, true_class, top_class.astype(float), weights)
        scores[MACRO, metric] = panel.score(draws, max(score.folds for score in own), covered)
        scores |= {(label, metric): score for label, score in zip(panel.labels, own, strict=True)}
    return Entrant(name, panel.tested, scores)
