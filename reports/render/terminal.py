"""The leaderboard as plain text."""

from collections.abc import Sequence

import pandas as pd
from tabulate import tabulate

from milbench.reports.findings import Findings
from milbench.reports.predictions import MACRO
from milbench.reports.render import wording
from milbench.reports.scoring import MIN_CLASS_PATIENTS
from milbench.reports.stats.metrics import ALL_METRICS, LOCALISATION

_SHOWN = ("auroc", "accuracy", "ece")
_MOST_SEARCHES = 20


def render(findings: Findings) -> str:
    """A table per setting and one over all of them, best macro-AUROC first."""
    runs = findings.provenance.runs
    remarks = [
        f"Failed: {wording.run(run)}. {run['cause']}" for run in runs[runs["status"] == "failed"].to_dict("records")
    ]
    if findings.by:
        remarks.append(f"The subgroups by {findings.by} are in subgroups.csv and on the page.")
    return "\n\n".join([*tables(findings), *_tuning(findings.tuning), "\n".join([*footnotes(findings), *remarks])])


def tables(findings: Findings) -> list[str]:
    tested, blocks = findings.leaderboard[findings.leaderboard["part"] != "val"], []
    for board in tested, findings.overall:
        for _, rows in board.groupby(["backbone", "magnification", "part"], sort=False):
            size = f"{rows['patients'].max()} patients"
            if rows["slides"].max() != rows["patients"].max():
                size = f"{rows['slides'].max()} slides from {size}"
            blocks.append(f"{wording.setting(rows.iloc[0].to_dict())}: tested on {size}\n{_table(rows, _SHOWN)}")
            if rows["metric"].isin(LOCALISATION).any():
                blocks.append(_table(rows[rows["metric"].isin(LOCALISATION)], list(LOCALISATION), with_costs=False))
    return blocks


def _tuning(searches: pd.DataFrame) -> list[str]:
    rows = [wording.search(row) for row in searches.head(_MOST_SEARCHES).to_dict("records")]
    rest = f"\nAll {len(searches)} searches are in tuning.csv." * (len(searches) > len(rows))
    return [f"Tuning\n{tabulate(rows, wording.SEARCH_TITLES, disable_numparse=True)}{rest}"] if rows else []


def footnotes(findings: Findings) -> list[str]:
    """What a reader must know to read the leaderboard rightly."""
    method = (
        "Means over seeds, with 95% intervals that count both the test patients and the seeds. "
        "A rank's range holds every rank that the tests cannot rule out."
    )
    return [method, *caveats(findings), *findings.notes]


def caveats(findings: Findings) -> list[str]:
    board, runs = findings.leaderboard, findings.provenance.runs
    scored = board[(board["part"] != "val") & (board["seeds"] > 0)]
    notes = []
    if (scored["seeds"] == 1).any():
        notes.append("With one seed, an interval does not include training randomness. Add seeds to the grid.")
    if len(rare := scored.loc[scored["value"].notna() & scored["low"].isna(), "label"].unique()):
        notes.append(f"No interval is given where a class has under {MIN_CLASS_PATIENTS} patients: {', '.join(rare)}.")
    auroc = scored[scored["metric"] == "auroc"]
    labels = auroc[auroc["label"] != MACRO]
    if len(undefined := labels.loc[labels["value"].isna(), "label"].unique()):
        covered = auroc.loc[auroc["label"] == MACRO, "labels_covered"].iloc[0]
        notes.append(
            f"AUROC is undefined for {', '.join(undefined)}, with one class among the test slides. "
            f"The macro mean covers: {covered or 'no label'}."
        )
    most_folds = scored.groupby("part")["folds"].transform("max")[labels.index]
    if len(partial := labels.loc[(labels["folds"] > 0) & (labels["folds"] < most_folds), "label"].unique()):
        notes.append(f"The AUROC of {', '.join(partial)} leaves out the folds whose test slides have one class.")
    if waiting := (runs["status"] == "waiting").sum():
        notes.append(f"{waiting} of {len(runs)} runs have not run yet.")
    if len(absent := findings.overall.loc[findings.overall["seeds"] == 0, "aggregator"].unique()):
        notes.append(f"No mean over all settings is given for {', '.join(absent)}, for lack of runs in some of them.")
    return notes


def _table(rows: pd.DataFrame, metrics: Sequence[str], *, with_costs: bool = True) -> str:
    """Ranked by the first metric."""
    cells = {(row["aggregator"], row["label"], row["metric"]): row for row in rows.to_dict("records")}
    ranking = rows[(rows["label"] == MACRO) & (rows["metric"] == metrics[0])].sort_values("rank", kind="stable")
    costs = (
        {"bags_per_second": "Train bags/s", "parameters": "Parameters"} if with_costs and "parameters" in rows else {}
    )
    lines = []
    for row in ranking.to_dict("records"):
        name = row["aggregator"]
        title = f"{name} ({row['failed_runs']:.0f} failed)" if row.get("failed_runs", 0) > 0 else name
        for label in wording.shown_labels(rows) if row["seeds"] else [MACRO]:
            scores = [wording.score(cells.get((name, label, metric))) for metric in metrics]
            if label == MACRO:
                lines.append([wording.rank(row), title, *scores, *(wording.count(row[cost]) for cost in costs)])
            else:
                lines.append(["", f"· {label}", *scores])
    headers = ["Rank", "Aggregator", *(ALL_METRICS[metric].title for metric in metrics), *costs.values()]
    return tabulate(
        lines, headers, disable_numparse=True, colalign=["left"] * (2 + len(metrics)) + ["right"] * len(costs)
    )
