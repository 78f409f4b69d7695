"""Splits of a cohort into training, validation and test slides that never divide a patient."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from milbench.datasets.cohort import Cohort
from milbench.datasets.errors import DataError, refuse_any, some

Indices = NDArray[np.intp]

HELD_OUT = 0.15
"""The share of a cohort's patients in each of validation and test."""
_PART_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Split:
    """Positions in the cohort, ascending."""

    train: Indices
    val: Indices
    test: Indices

    @property
    def parts(self) -> dict[str, Indices]:
        return {"train": self.train, "val": self.val, "test": self.test}


def holdout(cohort: Cohort, seed: int) -> Split:
    """70/15/15."""
    return Split(*_deal(cohort, np.arange(len(cohort.slides)), [1 - 2 * HELD_OUT, HELD_OUT, HELD_OUT], seed))


def cross_validation(cohort: Cohort, folds: int, seed: int) -> list[Split]:
    """Every patient is tested once. Validation is carved from each fold's other patients."""
    if folds > len(set(cohort.patients)):
        raise DataError(f"{cohort.table.path} has too few patients for {folds} folds. Lower folds under [split].")
    everything = np.arange(len(cohort.slides))
    tests = _deal(cohort, everything, [1 / folds] * folds, seed)
    return [
        _carve_validation(cohort, np.setdiff1d(everything, test), test, seed + 1 + k) for k, test in enumerate(tests)
    ]


def from_column(cohort: Cohort, column: str, seed: int) -> Split:
    """The table's own split. Without validation slides, those are carved from the training patients."""
    table, cells = cohort.table, cohort.table.column(column)
    refuse_any(
        [
            f"{table.at(row)}: {column!r} is {cell!r}. Write train, val or test, or remove the row."
            for row, cell in enumerate(cells)
            if cell.casefold() not in _PART_NAMES
        ]
    )
    parts = np.array([_PART_NAMES[cell.casefold()] for cell in cells])
    split = Split(*(np.flatnonzero(parts == part) for part in ("train", "val", "test")))
    if shared := straddling(split, cohort.patients):
        patients = [f"{cohort.patients[rows[0]]} ({' and '.join(sorted(set(parts[rows])))})" for rows in shared]
        raise DataError(
            f"{table.path}: the column {column!r} puts a patient in more than one part, which would leak into the "
            f"scores: {some(patients)}. Move all of a patient's slides to one part."
        )
    return split if len(split.val) else _carve_validation(cohort, split.train, split.test, seed)


def straddling(split: Split, groups: Sequence[str]) -> list[list[int]]:
    """The slides of each group that lies in more than one part."""
    members: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for part, rows in split.parts.items():
        for row in rows.tolist():
            members[groups[row]][row] = part
    return sorted(sorted(rows) for rows in members.values() if len(set(rows.values())) > 1)


def check_trainable(cohort: Cohort, split: Split) -> None:
    """Refuse a split with an empty part, or with no label that can be both learned and selected on."""
    remedy = "Add patients, or change [split]."
    if empty := [part for part, rows in split.parts.items() if not len(rows)]:
        raise DataError(f"{cohort.table.path}: the split has no {' and no '.join(empty)} slides. {remedy}")
    values = cohort.targets.values
    if not (has_both_classes(values[split.train]) & has_both_classes(values[split.val])).any():
        raise DataError(
            f"{cohort.table.path}: no label has both positive and negative slides in both training and "
            f"validation, so no model can be trained and selected. {remedy}"
        )


def has_both_classes(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    return np.asarray((values == 1).any(0) & (values == 0).any(0))


def _carve_validation(cohort: Cohort, rest: Indices, test: Indices, seed: int) -> Split:
    share = HELD_OUT / (1 - HELD_OUT)
    train, val = _deal(cohort, rest, [1 - share, share], seed)
    return Split(train, val, test)


def _deal(cohort: Cohort, rows: Indices, shares: Sequence[float], seed: int) -> list[Indices]:
    """Divide the patients of `rows` among parts, reading no other row's labels.

    Patients are shuffled, then sorted by their labels, rarest label first. Each goes to the part that is
    furthest below its share, so every run of like patients is divided in proportion.
    """
    patients, owner = np.unique([cohort.patients[row].casefold() for row in rows], return_inverse=True)
    labels = np.full((len(patients), len(cohort.targets.names)), -1.0)
    np.maximum.at(labels, owner, np.nan_to_num(cohort.targets.values[rows], nan=-1))
    rarity = np.minimum((labels == 1).sum(0), (labels == 0).sum(0))
    # RandomState's streams are frozen, so a seed gives the same split under every NumPy.
    shuffle = np.random.RandomState(seed).permutation(len(patients))
    order = np.lexsort([shuffle, *labels.T[np.argsort(-rarity, kind="stable")]])
    part_of, owed = np.empty(len(patients), np.intp), np.zeros(len(shares))
    for patient in order:
        owed += shares
        part_of[patient] = owed.argmax()
        owed[part_of[patient]] -= 1
    return [rows[part_of[owner] == part] for part in range(len(shares))]
