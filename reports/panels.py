"""Predictions as dense arrays: one panel per aggregator, backbone, magnification and part."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from milbench.reports.predictions import AXES, as_text, codes, refuse
from milbench.reports.stats.metrics import Floats

Codes = NDArray[np.integer]


@dataclass(frozen=True, kw_only=True)
class Panel:
    """n cases, each a slide (or a patient) in one fold, scored on C labels by S seeds."""

    key: dict[str, str]
    labels: list[str]
    seeds: list[str]
    folds: Codes
    cases: Codes
    patients: Codes
    """Like `folds` and `cases`: [n] codes that mean the same in every panel of a table."""
    targets: Floats
    """[C, n], NaN where unknown."""
    probabilities: Floats
    """[C, S, n]."""
    single_label: bool = False
    """The labels are the classes of one multi-class task."""
    positive_is_known: bool = True

    def select(self, cases: NDArray[np.bool_]) -> Self:
        return replace(
            self,
            folds=self.folds[cases],
            cases=self.cases[cases],
            patients=self.patients[cases],
            targets=self.targets[:, cases],
            probabilities=self.probabilities[..., cases],
        )

    def by_patient(self) -> Self:
        """A patient has the mean probability of their labelled slides, and any label that one of those has.

        A patient whose slides are of different classes has no one class, and counts as unknown.
        """
        (folds, patients), owner = np.unique([self.folds, self.patients], axis=1, return_inverse=True)
        known, owner = ~np.isnan(self.targets), owner.ravel()
        targets = np.full((len(self.labels), len(folds)), np.nan)
        np.fmax.at(targets.T, owner, self.targets.T)
        if self.single_label:
            targets[:, targets.sum(0) != 1] = np.nan
        totals, counts = np.zeros((*self.probabilities.shape[:2], len(folds))), np.zeros_like(targets)
        np.add.at(totals.T, owner, np.where(known[:, None], self.probabilities, 0).T)
        np.add.at(counts.T, owner, known.T)
        means = totals / np.maximum(counts, 1)[:, None]
        return replace(self, folds=folds, cases=patients, patients=patients, targets=targets, probabilities=means)

    def same_cases(self, other: "Panel") -> bool:
        return (
            self.labels == other.labels
            and np.array_equal([self.folds, self.cases], [other.folds, other.cases])
            and np.array_equal(self.targets, other.targets, equal_nan=True)
        )


def panels_of(table: pd.DataFrame) -> list[Panel]:
    """The panels of a checked table, in the order in which they appear."""
    columns, label_order = [*AXES, "part"], list(table["label"].unique())
    return [
        _panel(dict(zip(columns, map(str, key), strict=True)), table.iloc[rows.index], label_order)
        for key, rows in table[columns].groupby(columns, observed=True, sort=False)
    ]


def _panel(key: dict[str, str], rows: pd.DataFrame, label_order: list[str]) -> Panel:
    present = set(rows["label"].unique())
    labels = [label for label in label_order if label in present]
    label = pd.Index(labels).get_indexer(rows["label"].cat.categories)[codes(rows["label"])]
    seeds, seed = np.unique(codes(rows["seed"]), return_inverse=True)
    folds, slides = codes(rows["fold"]), codes(rows["slide_id"])
    _, first, case = np.unique(folds.astype(np.int64) << 32 | slides, return_index=True, return_inverse=True)
    shape = len(labels), len(seeds), len(first)
    cell = np.ravel_multi_index((label, seed, case), shape)
    refuse(rows, pd.Index(cell).duplicated(), "appears twice", "Keep one row per run, slide and label")
    targets = np.full((len(labels), len(first)), np.nan)
    targets[label, case] = rows["target"]
    place = label * len(first) + case
    incomplete = (np.bincount(place)[place] < len(seeds)) & rows["target"].notna()
    remedy = "Give every seed all the folds and slides; if each split had its own seed, leave out the seed column"
    refuse(rows, incomplete, "is there for only some seeds, which were scored on different slides", remedy)
    probabilities = np.zeros(shape)
    probabilities.flat[cell] = rows["probability"]
    panel = Panel(
        key=key,
        labels=labels,
        seeds=list(rows["seed"].cat.categories[seeds]),
        folds=folds[first],
        cases=slides[first],
        patients=codes(rows["patient_id"])[first],
        targets=targets,
        probabilities=probabilities,
        positive_is_known=not _any_is(rows, "positive_is_known", "false"),
    ).select(np.isfinite(targets).any(0))
    one_hot = len(labels) > 1 and bool((panel.targets.sum(0) == 1).all())
    sums_to_one = np.allclose(panel.probabilities.sum(0), 1, atol=0.02) or _any_is(rows, "task", "multiclass")
    return replace(panel, single_label=one_hot and sums_to_one and not _any_is(rows, "task", "multilabel"))


def _any_is(rows: pd.DataFrame, column: str, value: str) -> bool:
    return column in rows and bool((as_text(rows[column], str.casefold) == value).any())
