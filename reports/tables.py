"""The leaderboard and the pairwise comparisons."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
import pandas as pd

from milbench.reports.inference import estimate, holm
from milbench.reports.predictions import SETTING, PredictionsError
from milbench.reports.resampling import Score, Setting

LEADERBOARD_COLUMNS = [
    *["aggregator", *SETTING, "label", "metric", "value", "low", "high"],
    *["seeds", "folds", "slides", "patients", "labels_covered"],
]
COMPARISON_COLUMNS = ["a", "b", *SETTING, "label", "metric", "difference", "low", "high", "p", "p_adjusted"]


def leaderboard(settings: Iterable[Setting]) -> pd.DataFrame:
    rows = [
        {"aggregator": entrant.name, **setting.key, "label": label, "metric": metric} | _standing(metric, score)
        for setting in settings
        for entrant in setting.entrants
        for (label, metric), score in entrant.scores.items()
    ]
    return pd.DataFrame(rows, columns=LEADERBOARD_COLUMNS)


def _standing(metric: str, score: Score) -> dict[str, object]:
    result, interval = estimate(score.draws), (np.nan, np.nan)
    if score.has_interval and metric == "ece":
        interval = result.interval(0, 1)
    elif score.has_interval:
        # AUROC's independent trials are disjoint pairs of a positive and a negative patient.
        interval = result.proportion_interval(score.smallest_class if metric == "auroc" else score.patients)
    return {
        "value": result.value,
        "low": interval[0],
        "high": interval[1],
        "seeds": len(score.draws),
        "folds": score.folds,
        "slides": score.slides,
        "patients": score.patients,
        "labels_covered": "; ".join(score.labels),
    }


def comparisons(settings: Iterable[Setting]) -> pd.DataFrame:
    """a − b for every pair in a setting. Validation chose the weights, so it is not compared."""
    rows = []
    for setting in settings:
        if setting.key["part"] == "val":
            continue
        for a, b in combinations(setting.entrants, 2):
            if not a.scored_like(b):
                raise PredictionsError(
                    f"{a.name!r} and {b.name!r} were scored on different slides or labels, so they cannot be "
                    "compared. Score both on the same split."
                )
            for (label, metric), score in a.scores.items():
                gap = estimate(score.draws, minus=b.scores[label, metric].draws)
                test = [*gap.interval(-1, 1), gap.p] if score.has_interval else [np.nan] * 3
                rows.append([a.name, b.name, *setting.key.values(), label, metric, gap.value, *test, np.nan])
    table = pd.DataFrame(rows, columns=COMPARISON_COLUMNS)
    families = table.groupby([*SETTING, "label", "metric"])["p"]
    return table.assign(p_adjusted=families.transform(lambda p: holm(p.to_numpy(float))))
