"""Gathering predictions from a results folder or a CSV file."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from milbench.datasets.errors import DataError
from milbench.datasets.tables import read_table
from milbench.errors import as_input_error
from milbench.reports.predictions import OPTIONAL, REQUIRED
from milbench.reports.spreadsheet import unescape
from milbench.results.folder import ResultsFolder, RunId

ENTRANT = ["aggregator", "backbone", "magnification"]
MEASURES = ["parameters", "bags_per_second", "inference_bags_per_second", "peak_memory_mb", "seconds"]
_RUN_KEY = [*ENTRANT, "seed", "fold"]
_PREDICTION_COLUMNS = [*_RUN_KEY, "part", "slide_id", "patient_id", "label", "target", "probability", "task"]


@dataclass(frozen=True)
class Collection:
    predictions: pd.DataFrame
    runs: pd.DataFrame
    """A row per run of the grid, finished or not. Empty for predictions from elsewhere."""
    notes: list[str]


def collect(source: Path) -> Collection:
    return _from_folder(ResultsFolder(source)) if source.is_dir() else _from_csv(source)


def _from_folder(folder: ResultsFolder) -> Collection:
    manifest = folder.read_manifest()
    runs = pd.DataFrame(
        [asdict(run) | _outcome(folder, run) for run in manifest.runs],
        columns=[*_RUN_KEY, "status", *MEASURES, "cause", "folder"],
    )
    # A seed that lacks a fold was tested on other slides than the rest, so it cannot be averaged with them.
    whole = (runs["status"] == "finished").groupby([runs[column] for column in [*ENTRANT, "seed"]]).transform("all")
    # Aggregators stay in the grid's order whichever runs failed, since that decides the sides of a comparison.
    order = runs.groupby(ENTRANT, sort=False).ngroup()[whole].sort_values(kind="stable")
    frames = [
        folder.read_predictions(run).assign(**{column: getattr(run, column) for column in _RUN_KEY})
        for run in (manifest.runs[row] for row in order.index)
    ]
    predictions = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    return Collection(predictions.reindex(columns=_PREDICTION_COLUMNS), runs, manifest.notes)


def _outcome(folder: ResultsFolder, run: RunId) -> dict[str, object]:
    if folder.is_finished(run):
        record = folder.read_record(run)
        return {"status": "finished", "folder": f"runs/{run.folder_name}"} | {key: record[key] for key in MEASURES}
    cause = folder.read_failure(run)
    return {"status": "failed" if cause else "waiting", "cause": cause}


def _from_csv(path: Path) -> Collection:
    with as_input_error(DataError):
        table = read_table(path, expected=REQUIRED)
        cells = {column: table.column(column) for column in [*REQUIRED, *filter(table.has, OPTIONAL)]}
    notes = [] if "patient_id" in cells else ["There is no patient_id column, so each slide counts as a patient."]
    return Collection(unescape(pd.DataFrame(cells)), pd.DataFrame(columns=[*_RUN_KEY, "status"]), notes)
