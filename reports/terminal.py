"""The leaderboard as plain text."""

from typing import Any

import pandas as pd
from tabulate import tabulate

from milbench.reports.predictions import MACRO
from milbench.reports.resampling import MIN_CLASS_PATIENTS

_METRICS = {"auroc": "AUROC", "accuracy": "Accuracy", "ece": "ECE"}


def render(leaderboard: pd.DataFrame) -> str:
    """A table per setting, best macro-AUROC first, with each aggregator's labels below it."""
    tested = leaderboard[leaderboard["part"] != "val"]
    blocks = [
        f"{backbone} at {magnification}: {rows['slides'].max():.0f} {part} slides from "
        f"{rows['patients'].max():.0f} patients\n{_table(rows)}"
        for (backbone, magnification, part), rows in tested.groupby(["backbone", "magnification", "part"], sort=False)
    ]
    return "\n\n".join([*blocks, "\n".join(_footnotes(tested))])


def _table(rows: pd.DataFrame) -> str:
    cells = {(row["aggregator"], row["label"], row["metric"]): row for row in rows.to_dict("records")}
    ranking = rows[(rows["label"] == MACRO) & (rows["metric"] == "auroc")]
    labels = [label for label in rows["label"].unique() if label != MACRO]
    with_costs, lines = "parameters" in rows, []
    for row in ranking.sort_values("value", ascending=False, kind="stable").to_dict("records"):
        name = row["aggregator"]
        title = f"{name} ({row['failed_runs']} failed)" if row.get("failed_runs") else name
        costs = [_count(row["bags_per_second"]), _count(row["parameters"])] if with_costs else []
        lines.append([title, *(_cell(cells.get((name, MACRO, metric))) for metric in _METRICS), *costs])
        if len(labels) > 1 and row["seeds"]:
            lines += [[f"· {label}", *(_cell(cells.get((name, label, m))) for m in _METRICS)] for label in labels]
    headers = ["Aggregator", *_METRICS.values(), *(["Bags/s", "Parameters"] if with_costs else [])]
    alignment = ["left"] * (1 + len(_METRICS)) + ["right"] * (2 * with_costs)
    return tabulate(lines, headers, disable_numparse=True, colalign=alignment)


def _cell(row: dict[Any, Any] | None) -> str:
    if row is None or pd.isna(row["value"]):
        return "undefined"
    return f"{row['value']:.3f}" + ("" if pd.isna(row["low"]) else f" ({row['low']:.3f}–{row['high']:.3f})")


def _count(value: float) -> str:
    return "" if pd.isna(value) else f"{value:,.{0 if value >= 10 else 1}f}"


def _footnotes(rows: pd.DataFrame) -> list[str]:
    scored = rows[rows["seeds"] > 0]
    notes = ["Means over seeds, with 95% intervals that count both the test patients and the seeds."]
    if (scored["seeds"] == 1).any():
        notes.append("With one seed, an interval does not include training randomness. Add seeds to the grid.")
    if (scored["value"].notna() & scored["low"].isna()).any():
        notes.append(f"No interval is given where a class has fewer than {MIN_CLASS_PATIENTS} patients.")
    auroc = scored[scored["metric"] == "auroc"]
    if len(undefined := auroc.loc[auroc["value"].isna() & (auroc["label"] != MACRO), "label"].unique()):
        covered = auroc.loc[auroc["label"] == MACRO, "labels_covered"].iloc[0]
        notes.append(
            f"AUROC is undefined for {', '.join(undefined)}, with one class among the test slides. "
            f"The macro mean covers: {covered or 'no label'}."
        )
    if len(partial := auroc.loc[auroc["folds"].between(1, scored["folds"].max() - 1), "label"].unique()):
        notes.append(f"The AUROC of {', '.join(partial)} leaves out the folds whose test slides have one class.")
    if "parameters" in rows:
        notes.append("Bags/s is training throughput.")
    return notes
