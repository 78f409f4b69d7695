"""What predictions cannot tell: each aggregator's cost, and the runs that gave no predictions."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import pandas as pd

from milbench.reports.predictions import MACRO, SETTING
from milbench.reports.resampling import METRICS
from milbench.results.collection import ENTRANT


def annotate_leaderboard(board: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Add speed, size and failures. An aggregator with no scores keeps its macro rows, undefined."""
    if runs.empty:
        return board
    costs = (
        runs.assign(failed=runs["status"] == "failed")
        .groupby(ENTRANT, sort=False, as_index=False)
        .agg(
            bags_per_second=("bags_per_second", "median"),
            inference_bags_per_second=("inference_bags_per_second", "median"),
            parameters=("parameters", "max"),
            peak_memory_mb=("peak_memory_mb", "max"),
            failed_runs=("failed", "sum"),
        )
    )
    counts = dict.fromkeys(["seeds", "folds", "slides", "patients"], 0)
    expected = [
        {**entrant, "part": "test", "label": MACRO, "metric": metric, **counts}
        for entrant in costs[ENTRANT].to_dict("records")
        for metric in METRICS
    ]
    return _completed(board, expected, [*ENTRANT, "part", "label", "metric"]).merge(costs, on=ENTRANT, how="left")


def annotate_comparisons(pairs: pd.DataFrame, runs: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """A pair in which one side has no scores keeps its macro rows, undefined."""
    if runs.empty:
        return pairs
    expected: list[dict[Any, Any]] = [
        {"a": a, "b": b, "backbone": backbone, "magnification": magnification}
        | {"part": "test", "label": MACRO, "metric": metric}
        for (backbone, magnification), own in runs.groupby(["backbone", "magnification"], sort=False)
        for a, b in combinations(own["aggregator"].unique(), 2)
        for metric in metrics
    ]
    return _completed(pairs, expected, ["a", "b", *SETTING, "label", "metric"])


def _completed(table: pd.DataFrame, expected: list[dict[Any, Any]], key: list[str]) -> pd.DataFrame:
    present = set(table[key].itertuples(index=False, name=None))
    missing = [row for row in expected if tuple(row[column] for column in key) not in present]
    return pd.DataFrame([*table.to_dict("records"), *missing], columns=table.columns) if missing else table
