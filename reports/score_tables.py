"""Bare tables of scores, as papers print them."""

import pandas as pd

from milbench.reports.leaderboard import STATISTICS
from milbench.reports.predictions import PredictionsError

EVERY_LABEL = "all"
_NAMES_AGGREGATORS = ("aggregator", "model", "method")


def score_matrix(table: pd.DataFrame, metric: str, label: str) -> pd.DataFrame:
    """A row per data set and a column per aggregator, from a long or a wide table.

    A long table has the columns aggregator and value, and its other columns name the data set. A wide one
    has a row per data set, or a row per aggregator if its first column is called aggregator, model or method.
    """
    titles = [str(title).casefold() for title in table.columns]
    if {"aggregator", "value"} <= set(titles):
        matrix = _from_long(table.set_axis(titles, axis=1), metric, label)
    elif titles and titles[0] in _NAMES_AGGREGATORS:
        matrix = table.set_index(table.columns[0]).T
    else:
        numeric = not titles or pd.api.types.is_numeric_dtype(table.iloc[:, 0])
        matrix = table if numeric else table.set_index(table.columns[0])
    if min(matrix.shape) < 2 or matrix.columns.has_duplicates:
        raise PredictionsError("Ranking needs at least two data sets and two aggregators, each named once. Add more.")
    numbers: pd.DataFrame = matrix.apply(
        lambda column: pd.to_numeric(column.astype(str).str.replace(",", "."), errors="coerce")
    )
    for row, column in zip(*numbers.isna().to_numpy().nonzero(), strict=True):
        raise PredictionsError(
            f"{matrix.columns[column]!r} has no numeric score for {matrix.index[row]!r}. Fill it in, or remove "
            "that aggregator or data set."
        )
    return numbers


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
    return table.pivot(index=blocks, columns="aggregator", values="value")
