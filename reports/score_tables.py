"""Bare tables of scores, as papers print them."""

import numpy as np
import pandas as pd

from milbench.reports.leaderboard import STATISTICS
from milbench.reports.predictions import PredictionsError

EVERY_LABEL = "all"
_NAMES_AGGREGATORS = ("aggregator", "model", "method")
_NAMES_DATASETS = ("", "dataset", "cohort", "task", "study")
_REPEATS = ("seed", "fold", "run", "repeat", "split", "trial")
_SUMMARIES = ("total", "sum", "mean", "average", "avg", "overall")


def score_matrix(table: pd.DataFrame, metric: str, label: str) -> pd.DataFrame:
    """A row per data set and a column per aggregator, from a long or a wide table.

    A long table has the columns aggregator and value, and its other columns name the data set. A wide one
    has a row per data set, or a row per aggregator if its first column is called aggregator, model or method.
    """
    titles = [str(title).casefold() for title in table.columns]
    if {"aggregator", "value"} <= set(titles):
        matrix = _from_long(table.set_axis(titles, axis=1), metric, label)
    else:
        names = [title for title, column in table.items() if _numbers(column).isna().all()]
        matrix = table.drop(columns=names).set_axis(table[names[0]] if names else table.index)
        matrix = matrix.T if names and str(names[0]).casefold() in _NAMES_AGGREGATORS else matrix
        # Years or numbers can name the data sets too, and are then no aggregator's scores.
        if not names and titles and titles[0].replace(" ", "").replace("_", "") in _NAMES_DATASETS:
            matrix = matrix.set_index(matrix.columns[0])
    matrix = matrix.loc[[str(name).casefold().strip(".: ") not in _SUMMARIES for name in matrix.index]]
    # As a column, "mean" is the aggregator of that name.
    matrix = matrix.loc[:, [str(name).casefold() not in set(_SUMMARIES) - {"mean"} for name in matrix.columns]]
    if min(matrix.shape) < 2 or matrix.columns.has_duplicates:
        raise PredictionsError("Ranking needs at least two data sets and two aggregators, each named once. Add more.")
    numbers: pd.DataFrame = matrix.apply(_numbers)
    for row, column in np.argwhere(~np.isfinite(numbers.to_numpy())):
        raise PredictionsError(
            f"{matrix.columns[column]!r} has no numeric score for {matrix.index[row]!r}. Fill it in, or remove "
            "that aggregator or data set."
        )
    return numbers


def _numbers(column: "pd.Series[str]") -> "pd.Series[float]":
    """Of `0.93 ± 0.02` or `0.93 (0.90–0.95)`, the score alone."""
    scores = column.astype(str).str.replace(r"\s*(±|\+/?-|\().*", "", regex=True).str.replace(",", ".")
    return pd.to_numeric(scores, errors="coerce").astype(float)


def _from_long(table: pd.DataFrame, metric: str, label: str) -> pd.DataFrame:
    for column, wanted in ("metric", metric), ("label", label):
        if column in table and wanted != EVERY_LABEL:
            chosen = table[column].astype(str).str.casefold() == wanted.casefold()
            if not chosen.any():
                known = ", ".join(map(str, table[column].unique()))
                raise PredictionsError(f"There is no {column} {wanted!r}. Choose from: {known}.")
            table = table[chosen]
    table = table[table["part"] != "val"] if "part" in table else table
    blocks = [column for column in table if column not in ("aggregator", *STATISTICS)]
    if not blocks or table.duplicated([*blocks, "aggregator"]).any():
        raise PredictionsError("An aggregator has two scores for one data set. Add a column that tells them apart.")
    datasets = [column for column in blocks if column not in _REPEATS]
    if not datasets:
        raise PredictionsError("Seeds and folds of one data set are not independent. Use `milbench compare` instead.")
    scores = table.assign(value=_numbers(table["value"])).groupby([*datasets, "aggregator"], sort=False, dropna=False)
    return scores["value"].agg(lambda values: values.mean(skipna=False)).unstack()
