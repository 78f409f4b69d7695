"""A profile as text and as scaling plots."""

import pandas as pd
from tabulate import tabulate

from milbench.profiling.cases import MODES
from milbench.reports.render.wording import count

_MEASURES = {"median_ms": "ms per bag", "peak_mb": "peak MB"}
_PANELS = ["backbone", "magnification", "dim", "precision"]


def describe(table: pd.DataFrame, largest: pd.DataFrame) -> str:
    key = ["aggregator", *(name for name in ("backbone", "magnification") if table[name].nunique() > 1), "mode"]
    figures = {"median_ms": "Median ms", "p95_ms": "p95 ms", "bags_per_second": "Bags/s", "peak_mb": "Peak MB"}
    rows = [
        [*(row[name] for name in key), f"{row['patches']:,}", row["dim"], row["precision"]]
        + (
            [row["path"], *(count(row[name]) for name in figures), count(row["flops"] / 1e9)]
            if row["status"] == "ok"
            else [row["status"]]
        )
        for row in table.to_dict("records")
    ]
    titles = [*map(str.capitalize, key), "Patches", "Dim", "Precision", "Path", *figures.values(), "GFLOP"]
    padded = [row + [""] * (len(titles) - len(row)) for row in rows]
    sides = ["left"] * len(key) + ["right", "right", "left", "left"] + ["right"] * 5
    first = table.iloc[0]
    blocks = [
        f"{first['hardware']} ({first['device']}, {first['threads']} threads)",
        tabulate(padded, titles, disable_numparse=True, colalign=sides),
    ]
    if len(largest):
        sizes = largest.assign(
            largest_patches=largest["largest_patches"].map(lambda size: "" if pd.isna(size) else f"{size:,}")
        )
        columns = {name: name.capitalize() for name in (*key, "dim", "precision")} | {
            "largest_patches": f"Largest bag in {largest['budget_gb'][0]:g} GB"
        }
        blocks.append(tabulate(sizes[list(columns)].to_numpy(), list(columns.values()), disable_numparse=True))
    failed = pd.concat(
        [each.query("status == 'failed'")[["aggregator", "cause"]] for each in (table, largest)]
    ).drop_duplicates()
    return "\n\n".join([*blocks, *(f"{name} failed: {cause}" for name, cause in failed.itertuples(index=False))])


def plot(table: pd.DataFrame) -> bytes:
    """Time and memory against bag size, with a row of panels for each feature width and precision."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import LogLocator, NullFormatter

    from milbench.reports.render import canvas

    colors, groups = (
        canvas.palette(table["aggregator"]),
        table.fillna(dict.fromkeys(_PANELS[:2], "")).groupby(_PANELS, sort=False),
    )
    both_paths = table["path"].eq("graph").any() and table.query("mode == 'train'")["path"].eq("eager").any()
    with canvas.style():
        figure = Figure(
            (12 + canvas.text_inches(colors), max(2.9 * len(groups), 0.22 * len(colors))), layout="constrained"
        )
        for panels, ((*source, dim, precision), rows) in zip(
            figure.subplots(len(groups), 4, squeeze=False), groups, strict=True
        ):
            for axes, (measure, mode) in zip(
                panels, [(each, mode) for each in _MEASURES for mode in MODES], strict=True
            ):
                shown = rows[(rows["mode"] == mode) & (rows[measure] > 0)]
                for (name, path), line in shown.groupby(["aggregator", "path"], sort=False):
                    style = "o--" if both_paths and path == "eager" and mode == "train" else "o-"
                    axes.plot(line["patches"], line[measure], style, color=colors[str(name)], markersize=3)
                title = ", ".join(
                    [mode, *(canvas.short(str(each)) for each in source if each), f"{dim}-d", str(precision)]
                )
                axes.set(title=title, xlabel="patches", ylabel=_MEASURES[measure])
                if len(shown):
                    axes.set(xscale="log", yscale="log")
                    axes.set_xticks(sorted(set(shown["patches"])))
                    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                    for axis in axes.xaxis, axes.yaxis:
                        axis.set_major_formatter(lambda value, _: f"{value:,.8g}")
                        axis.set_minor_formatter(NullFormatter())
        handles = [Line2D([], [], color=color, linewidth=2.5) for color in colors.values()]
        dashed = [Line2D([], [], color="gray", linestyle="--")] if both_paths else []
        figure.legend(
            handles + dashed,
            [*map(canvas.short, colors), *["eager"] * len(dashed)],
            loc="outside right upper",
            frameon=False,
        )
        return canvas.export(figure, "svg")
