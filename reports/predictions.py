"""The table of per-slide predictions, from which every other table is derived."""

import numpy as np
import pandas as pd

REQUIRED = ["aggregator", "slide_id", "label", "target", "probability"]
DEFAULTS = {"backbone": "unspecified", "magnification": "unspecified", "seed": 0, "fold": 0, "part": "test"}
OPTIONAL = [*DEFAULTS, "patient_id", "task"]
SETTING = ["backbone", "magnification", "part"]
MACRO = "macro"

_ROW_KEY = ["aggregator", *SETTING, "seed", "fold", "slide_id", "label"]


class PredictionsError(ValueError):
    """Predictions that no sound table can be made from."""


def checked(predictions: pd.DataFrame) -> pd.DataFrame:
    """A copy with every column present, names as text, and numbers that are known to be valid."""
    if missing := [column for column in REQUIRED if column not in predictions]:
        raise PredictionsError(f"The predictions lack the columns {', '.join(missing)}. Add them.")
    table = predictions.reset_index(drop=True).assign(**{k: v for k, v in DEFAULTS.items() if k not in predictions})
    if "patient_id" not in table:
        table["patient_id"] = table["slide_id"]
    for column in [*_ROW_KEY, "patient_id"]:
        _refuse(table, table[column].isna() | (table[column] == ""), f"has no {column}", "Fill it in")
        table[column] = table[column].astype(str)
    probability = _numbers(table["probability"])
    _refuse(table, ~probability.between(0, 1), "has a probability outside [0, 1]", "Give probabilities, not logits")
    unknown, target = table["target"].isna() | (table["target"] == ""), _numbers(table["target"])
    _refuse(table, ~unknown & ~target.isin([0, 1]), "has a target other than 0 or 1", "Leave unknown targets empty")
    table = table.assign(probability=probability, target=target)

    _refuse(table, table["label"] == MACRO, "uses a name that is kept for the mean over labels", "Rename the label")
    _refuse(table, table.duplicated(_ROW_KEY), "appears twice", "Keep one row per run, slide and label")
    slide = ["part", "slide_id"]
    conflicting = table.groupby([*slide, "label"])["target"].transform("nunique", dropna=False) > 1
    _refuse(table, conflicting, "has a target that other rows contradict", "Use one label table for all runs")
    several_patients = table.groupby(slide)["patient_id"].transform("nunique") > 1
    _refuse(table, several_patients, "has another patient in other rows", "Give each slide one patient")
    return table


def _numbers(column: "pd.Series[str]") -> "pd.Series[float]":
    """NaN where a cell is no number. Unlike `pd.to_numeric` on text, it reads every digit back exactly."""
    return column.where(pd.to_numeric(column, errors="coerce").notna(), np.nan).astype(float)


def _refuse(table: pd.DataFrame, bad: "pd.Series[bool]", cause: str, remedy: str) -> None:
    if bad.any():
        row = table[bad].iloc[0]
        raise PredictionsError(
            f"The prediction of {row['aggregator']!r} for slide {row['slide_id']!r} and label {row['label']!r} "
            f"{cause} (rows affected: {bad.sum()}). {remedy}."
        )
