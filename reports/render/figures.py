"""The report's figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from milbench.reports.comparisons import only_pair
from milbench.reports.findings import Findings
from milbench.reports.operating_points import Readings
from milbench.reports.predictions import MACRO
from milbench.reports.render import canvas, curves, wording
from milbench.reports.render.canvas import Palette, short
from milbench.reports.stats.inference import ALPHA
from milbench.reports.stats.metrics import METRICS

_SETTING = ["backbone", "magnification", "part"]
_MOST_LABELS = 12


@dataclass(frozen=True)
class _CurveKind:
    name: str
    caption: str
    trace: curves.Tracer
    metric: str
    """It is drawn where this metric is given, and from what this metric reads."""
    x: str = "Predicted probability"
    y: str = "Observed frequency"


_CURVES = [
    _CurveKind("roc", "ROC curves, averaged over runs.", curves.roc, "auroc", "False positive rate", "Sensitivity"),
    _CurveKind(
        "precision-recall",
        "Precision-recall curves, averaged over runs.",
        curves.precision_recall,
        "average_precision",
        "Recall",
        "Precision",
    ),
    _CurveKind("reliability", "Reliability as trained, in the 15 bins of the ECE.", curves.reliability, "ece"),
    _CurveKind("recalibrated", "Reliability after recalibration.", curves.reliability, "ece_recalibrated"),
]


@dataclass(frozen=True)
class Drawing:
    setting: str
    kind: str
    caption: str
    figure: Figure


def draw(findings: Findings, colors: Palette) -> Iterator[Drawing]:
    """The figures over all settings, then each setting's. Call it within `canvas.style()`."""
    for board in findings.overall, findings.leaderboard:
        ranked = board[(board["label"] == MACRO) & (board["metric"] == "auroc") & (board["part"] != "val")]
        for _, rows in ranked.groupby(_SETTING, sort=False):
            key = {str(column): value for column, value in rows.iloc[0][_SETTING].items()}
            own = {name: colors[name] for name in rows.loc[rows["seeds"] > 0, "aggregator"]}
            for kind, caption, figure in _of_setting(findings, key, rows.sort_values("rank", kind="stable"), own):
                yield Drawing(wording.setting(key), kind, caption, figure)


def _of_setting(
    findings: Findings, key: dict[str, str], rows: pd.DataFrame, colors: Palette
) -> Iterator[tuple[str, str, Figure]]:
    rows = rows[rows["value"].notna()]
    pairs = _matching(findings.comparisons, key | {"label": MACRO, "metric": "auroc"})
    if len(rows):
        caption = "Macro AUROC, and its paired difference from the best, with 95% intervals."
        yield "forest", caption, _forest(rows, pairs, colors)
    if len(rows) > 1:
        caption = "Macro AUROC of the row minus the column. Coloured and starred: Holm's p < 0.05."
        yield "pairwise", caption, _matrix(list(rows["aggregator"]), pairs)
    readings = [each for each in findings.analysis.readings if key.items() <= each.panel.key.items()]
    for kind in _CURVES:
        if readings and kind.metric in findings.analysis.metrics:
            more = f" The first {_MOST_LABELS} labels." if len(readings[0].panel.labels) > _MOST_LABELS else ""
            yield kind.name, kind.caption + more, _curves(readings, kind, colors)
    if readings and key["part"] == "test" and len(findings.provenance.curves):
        learning = _matching(findings.provenance.curves, {axis: key[axis] for axis in ("backbone", "magnification")})
        yield "learning", "Learning curves, a line per run.", _learning(learning, colors)
    if len(rows) and "bags_per_second" in rows:
        yield (
            "costs",
            "Macro AUROC against training speed and peak memory (on a CPU, the whole process's).",
            _costs(rows, colors),
        )


def _matching(table: pd.DataFrame, key: dict[str, str]) -> pd.DataFrame:
    return table[(table[list(key)] == pd.Series(key)).all(axis=1)]


def _forest(rows: pd.DataFrame, pairs: pd.DataFrame, colors: Palette) -> Figure:
    names = list(rows["aggregator"])
    figure, (scores, gaps) = canvas.panels(2, left=0.3 + canvas.text_inches(names), size=(2.7, 0.3 * len(names) + 0.3))
    for height, row in enumerate(rows.to_dict("records")):
        marks = [(scores, row["value"], row)]
        marks += [
            (gaps, gap["difference"], gap) for gap in only_pair(pairs, row["aggregator"], names[0]).to_dict("records")
        ]
        for axes, centre, bounds in marks:
            axes.plot([bounds["low"], bounds["high"]], [height] * 2, color=colors[row["aggregator"]], linewidth=2)
            axes.plot(centre, height, "o", color=colors[row["aggregator"]])
    gaps.axvline(0, color="0.5", linewidth=0.8)
    scores.set(xlabel="Macro AUROC", yticks=range(len(names)), yticklabels=list(map(short, names)))
    gaps.set(xlabel=f"Difference from {short(names[0])}", yticks=[])
    for axes in scores, gaps:
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.grid(axis="x", color="0.92")
    return figure


def _matrix(names: list[str], pairs: pd.DataFrame) -> Figure:
    count, margin = len(names), 0.3 + canvas.text_inches(names)
    figure, (axes,) = canvas.panels(1, left=margin, bottom=0.2 + 0.6 * margin, size=(0.68 * count, 0.34 * count))
    signs = np.zeros((count, count))
    for pair in pairs.dropna(subset="difference").to_dict("records"):
        a, b, separable = names.index(pair["a"]), names.index(pair["b"]), pair["p_adjusted"] < ALPHA
        for row, column, gap in (a, b, pair["difference"]), (b, a, -pair["difference"]):
            signs[row, column] = np.sign(gap) * separable
            axes.text(column + 0.5, row + 0.5, f"{gap:+.3f}{'*' * separable}", ha="center", va="center", size=8)
    axes.pcolormesh(signs, cmap="RdBu", vmin=-3, vmax=3, edgecolors="white", linewidth=1.5)
    ticks, labels = np.arange(count) + 0.5, list(map(short, names))
    axes.set_xticks(ticks, labels, rotation=35, ha="right", rotation_mode="anchor")
    axes.set(yticks=ticks, yticklabels=labels, ylim=(count, 0), frame_on=False)
    axes.tick_params(length=0)
    return figure


def _curves(readings: Sequence[Readings], kind: _CurveKind, colors: Palette) -> Figure:
    labels = readings[0].panel.labels[:_MOST_LABELS]
    figure, grid = canvas.panels_with_legend(len(labels), colors)
    for label, axes in enumerate(grid):
        if kind.trace is not curves.precision_recall:
            axes.plot([0, 1], [0, 1], ":", color="0.6", linewidth=0.8)
        for each in readings:
            if points := kind.trace(each.panel, label, getattr(each, METRICS[kind.metric].reads)[label]):
                marker = "." if kind.trace is curves.reliability else ""
                axes.plot(*points, color=colors[each.panel.key["aggregator"]], linewidth=1.2, marker=marker)
        axes.set(title=short(labels[label]), xlabel=kind.x, ylabel=kind.y, xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure


def _learning(epochs: pd.DataFrame, colors: Palette) -> Figure:
    titles = {"train_loss": "Training loss", "val_loss": "Validation loss", "val_auroc": "Validation macro AUROC"}
    figure, grid = canvas.panels_with_legend(len(titles), colors)
    for axes, (column, title) in zip(grid, titles.items(), strict=True):
        for name, own in epochs[epochs["aggregator"].isin(colors)].groupby("aggregator", sort=False):
            # One path per aggregator, broken by a NaN wherever a run starts.
            starts = np.flatnonzero(own["epoch"] == 1)
            x, y = (np.insert(own[field].to_numpy(float), starts, np.nan) for field in ("epoch", column))
            axes.plot(x, y, color=colors[str(name)], linewidth=0.9, alpha=0.7, marker="." * bool(np.nanmax(x) == 1))
        axes.set(xlabel="Epoch", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def _costs(rows: pd.DataFrame, colors: Palette) -> Figure:
    titles = {"bags_per_second": "Training bags per second", "peak_memory_mb": "Peak memory (MB)"}
    figure, (speed, memory) = canvas.panels_with_legend(2, colors)
    for axes, (column, title) in zip((speed, memory), titles.items(), strict=True):
        for row in rows.dropna(subset=column).to_dict("records"):
            axes.plot([row[column]] * 2, [row["low"], row["high"]], color=colors[row["aggregator"]], alpha=0.5)
            axes.plot(row[column], row["value"], "o", color=colors[row["aggregator"]])
        axes.set(xlabel=title, ylabel="Macro AUROC")
        if rows[column].max() > 100 * rows[column].min():
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        else:
            axes.set_xlim(0, 1.1 * np.nan_to_num(rows[column].max(), nan=1))
            axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    return figure
