"""Each search's budget and the values that it chose, from the records of tuned runs."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from milbench.reports.predictions import AXES

_KEY = [*AXES, "fold"]
_COUNTS = ["trials", "pruned", "failed", "best_trial", "val_auroc"]


def searches(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """A row per aggregator, setting and fold. `chosen` and `space` are JSON."""
    rows = [
        [
            *(record[name] for name in _KEY),
            *(found[name] for name in _COUNTS),
            json.dumps(found["chosen"]),
            json.dumps(found["space"]),
        ]
        for record in records
        if (found := record.get("tuning"))
    ]
    return pd.DataFrame(rows, columns=[*_KEY, *_COUNTS, "chosen", "space"]).drop_duplicates(_KEY, ignore_index=True)


def untuned(records: Sequence[Mapping[str, Any]]) -> list[str]:
    """The aggregators that had no search, where others did."""
    names = dict.fromkeys(record["aggregator"] for record in records if "tuning" not in record)
    return list(names) if any("tuning" in record for record in records) else []
