"""How well attention finds the tiles that show a label: per slide, then as a mean over slides."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from milbench.reports.maps import percentiles, top_membership
from milbench.reports.panels import Codes, Panel
from milbench.reports.predictions import MACRO
from milbench.reports.scoring import Bootstrap, Score, mean_over_folds
from milbench.reports.stats.inference import proportion_resolution
from milbench.reports.stats.metrics import LOCALISATION, Floats


def score_slide(attention: NDArray[np.floating], marked: NDArray[np.bool_]) -> dict[str, float]:
    """The slide must have tiles of both kinds."""
    ranks, top = percentiles(attention) / 100, top_membership(attention)
    return {
        # Mann and Whitney's statistic, in terms of mean ranks.
        "attention_auroc": float(np.clip(0.5 + ranks[marked].mean() - ranks[~marked].mean(), 0, 1)),
        "attention_precision": float(top[marked].sum() / top.sum()),
        "marked_share": float(marked.mean()),
    }


def localisation_scores(
    panel: Panel, slides: pd.DataFrame, names: Sequence[str], bootstrap: Bootstrap, only: np.ndarray | bool = True
) -> dict[tuple[str, str], Score]:
    """`slides` has a row per seed, fold, slide and label, with `fold` and `case` in the panel's codes."""
    case = pd.MultiIndex.from_arrays([panel.folds, panel.cases]).get_indexer(
        pd.MultiIndex.from_frame(slides[["fold", "case"]])
    )
    label, seed = (
        pd.Index(own).get_indexer(pd.Index(slides[key]))
        for own, key in ((panel.labels, "label"), (panel.seeds, "seed"))
    )
    kept = (case >= 0) & (label >= 0) & (seed >= 0)
    cells, counts = (label[kept], seed[kept], case[kept]), np.zeros(panel.probabilities.shape)
    np.add.at(counts, cells, 1)
    scored = np.asarray(counts.any(1) & only)
    # Merged sources can have seeds whose attention was never scored.
    if not scored.any() or (counts.any(1) != counts.all(1)).any():
        return {}
    scores = {}
    for name in names:
        totals = np.zeros_like(counts)
        np.add.at(totals, cells, slides[name].to_numpy()[kept])
        values = totals / np.maximum(counts, 1)
        own = [
            mean_over_folds(
                _counts(panel, scored, [index]),
                bootstrap.by_fold(panel, scored[index], partial(_mean, name, values[index])),
            )
            for index in range(len(panel.labels))
        ]
        covered = [index for index, each in enumerate(own) if each.folds]
        scores[MACRO, name] = replace(
            _counts(panel, scored, covered),
            draws=np.mean([own[index].draws for index in covered], axis=0),
            folds=max(each.folds for each in own),
        )
        scores |= {(title, name): each for title, each in zip(panel.labels, own, strict=True)}
    return scores


def chance_note(slides: pd.DataFrame) -> str:
    shares = slides.drop_duplicates(["backbone", "magnification", "slide_id", "label"]).groupby("label", observed=True)
    listed = ", ".join(f"{share:.2f} for {label}" for label, share in shares["marked_share"].mean().items())
    return (
        f"{' and '.join(metric.title for metric in LOCALISATION.values())} are means over the positive slides that "
        f"have both annotated and other tiles. Random attention would have an AUROC of 0.5 and a precision of {listed}."
    )


def _mean(name: str, values: Floats, rows: Codes, weights: Floats) -> Floats:
    return LOCALISATION[name].function(np.ones(len(rows)), values[:, rows], weights)


def _counts(panel: Panel, scored: NDArray[np.bool_], labels: list[int]) -> Score:
    fewest, used = min(len(np.unique(panel.patients[scored[label]])) for label in labels), scored[labels].any(0)
    return Score(
        labels=[panel.labels[label] for label in labels],
        cases=len(np.unique(panel.cases[used])),
        patients=len(np.unique(panel.patients[used])),
        smallest_class=fewest,
        resolution=proportion_resolution(max(fewest, 1)) / len(labels),
    )
