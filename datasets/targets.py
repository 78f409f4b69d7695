"""From label cells to a task and its matrix of targets."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from milbench.datasets.errors import DataError, refuse_any, some
from milbench.datasets.tables import Table

MAX_CLASSES = 1000
_UNKNOWN = {"", "na", "n/a", "#n/a", "nan", "null"}
_TRUTH = dict.fromkeys(["1", "yes", "true", "positive"], 1.0) | dict.fromkeys(["0", "no", "false", "negative"], 0.0)


@dataclass(frozen=True)
class Targets:
    task: str
    """binary, multiclass or multilabel."""
    names: list[str]
    """One per column of `values`. A binary task has its negative class, then its positive one."""
    values: NDArray[np.float32]
    """[slides, C]: 1, 0, or NaN for unknown."""
    summary: str
    """How the labels were understood, for the user."""
    positive_is_known: bool = True

    @property
    def reported(self) -> list[int]:
        """The columns that get predictions and metrics."""
        return [1] if self.task == "binary" else list(range(len(self.names)))


def read_targets(table: Table, columns: Sequence[str], positive: str | None) -> Targets:
    """One column is a binary or multi-class task, and several are a multi-label one."""
    if len(columns) == 1:
        return _single_label(table, columns[0], positive)
    if positive is not None:
        raise DataError("positive is for a task with one target column. Remove it, and write the labels as 0 and 1.")
    values, problems = np.full((len(table.rows), len(columns)), np.nan, np.float32), []
    for index, column in enumerate(columns):
        for row, cell in enumerate(table.column(column)):
            if (key := _key(cell)) in _TRUTH:
                values[row, index] = _TRUTH[key]
            elif key not in _UNKNOWN:
                problems.append(
                    f"{table.at(row)}: {column!r} is {cell!r}. With several targets each cell must be 0 or 1, "
                    "yes or no, true or false, or empty if unknown."
                )
    refuse_any(problems)
    counts = [f"{name} ({count} positive)" for name, count in zip(columns, (values == 1).sum(0), strict=True)]
    return Targets("multilabel", list(columns), values, f"Multi-label task: {some(counts)}.")


def _key(cell: str) -> str:
    """A label without its letter case, spacing or a spreadsheet's trailing `.0`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(cell.split()).casefold())


def _single_label(table: Table, column: str, positive: str | None) -> Targets:
    cells = table.column(column)
    keys = [_key(cell) for cell in cells]
    yes_or_no = set(keys) - _UNKNOWN <= set(_TRUTH)
    if yes_or_no:
        keys = [f"{_TRUTH[key]:.0f}" if key in _TRUTH else key for key in keys]
    classes = sorted(set(keys) - _UNKNOWN)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise DataError(
            f"{table.path}: the column {column!r} has {len(classes)} distinct labels, and a task needs 2 to "
            f"{MAX_CLASSES}. Check targets under [data]."
        )
    # The most frequent spelling names a class, whatever the order of the rows.
    by_frequency = sorted(Counter(zip(keys, cells, strict=True)).items(), key=lambda item: (item[1], item[0]))
    spelling = {key: key if key.isdigit() and not yes_or_no else cell for (key, cell), _ in by_frequency}
    if positive is not None:
        chosen = _key(positive)
        chosen = f"{_TRUTH[chosen]:.0f}" if yes_or_no and chosen in _TRUTH else chosen
        if len(classes) > 2 or chosen not in classes:
            raise DataError(
                f"{table.path}: positive = {positive!r} must be one of exactly two classes, but {column!r} has "
                f"{some([spelling[key] for key in classes])}. Correct the labels or the setting."
            )
        classes.sort(key=lambda key: key == chosen)
    values = (np.array(keys)[:, None] == np.array(classes)).astype(np.float32)
    values[values.sum(1) == 0] = np.nan
    names = [spelling[key] for key in classes]
    counts = [f"{name} ({count})" for name, count in zip(names, (values == 1).sum(0), strict=True)]
    if len(classes) > 2:
        return Targets("multiclass", names, values, f"Multi-class task: {some(counts)}.")
    if positive is None and not yes_or_no:
        summary = (
            f"Binary task: {counts[0]} and {counts[1]}. No positive class is set, so probabilities are given for "
            f'{names[1]}; AUROC, accuracy and ECE are the same either way. To choose, set positive = "..." under [data].'
        )
        return Targets("binary", names, values, summary, positive_is_known=False)
    summary = f"Binary task: the positive class is {counts[1]}, against {counts[0]}."
    if yes_or_no:
        names = [column if key == "1" else f"not {column}" for key in classes]
    return Targets("binary", names, values, summary)
