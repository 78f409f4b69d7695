"""The report: every table, derived from stored per-slide predictions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from milbench.errors import as_input_error
from milbench.reports import tables, terminal
from milbench.reports.predictions import PredictionsError
from milbench.reports.resampling import METRICS, resample
from milbench.reports.spreadsheet import to_csv
from milbench.results.annotation import annotate_comparisons, annotate_leaderboard
from milbench.results.collection import Collection, collect
from milbench.results.folder import write_atomically

Source = pd.DataFrame | str | PathLike[str]
RESAMPLES = 2000


@dataclass(frozen=True, repr=False)
class Results:
    """The tables of a report. Printing it shows the leaderboard."""

    predictions: pd.DataFrame
    leaderboard: pd.DataFrame
    comparisons: pd.DataFrame
    runs: pd.DataFrame
    notes: list[str]
    report_folder: Path

    @property
    def failures(self) -> pd.DataFrame:
        return self.runs[self.runs["status"] == "failed"]

    def __repr__(self) -> str:
        lines = [terminal.render(self.leaderboard), *self.notes]
        if waiting := (self.runs["status"] == "waiting").sum():
            lines.append(f"{waiting} of {len(self.runs)} runs have not run yet.")
        lines += [
            "Failed: {aggregator}, {backbone} at {magnification}, fold {fold}, seed {seed}. {cause}".format_map(run)
            for run in self.failures.rename(columns=str).to_dict("records")
        ]
        return "\n".join(lines)


def leaderboard(predictions: Source, *, resamples: int = RESAMPLES, seed: int = 0) -> pd.DataFrame:
    """Each aggregator's metrics with 95% intervals, from a DataFrame, a CSV file or a results folder."""
    with _opened(predictions) as found:
        return annotate_leaderboard(
            tables.leaderboard(resample(found.predictions, list(METRICS), resamples, seed)), found.runs
        )


def compare(
    predictions: Source, metric: str | Sequence[str] = "auroc", resamples: int = RESAMPLES, seed: int = 0
) -> pd.DataFrame:
    """Paired differences between all aggregators, with intervals, p-values and Holm's correction."""
    with _opened(predictions) as found:
        names = [metric] if isinstance(metric, str) else metric
        return annotate_comparisons(
            tables.comparisons(resample(found.predictions, names, resamples, seed)), found.runs, names
        )


def report(source: str | PathLike[str], out: str | PathLike[str] | None = None) -> Results:
    """Write the tables of a results folder or a predictions CSV into `out`/report.

    By default `out` is the results folder, or the folder that holds the file.
    """
    source = Path(source)
    target = Path(out or (source if source.is_dir() else source.parent)) / "report"
    with _opened(source) as found:
        settings = list(resample(found.predictions, list(METRICS), RESAMPLES, seed=0))
        board = annotate_leaderboard(tables.leaderboard(settings), found.runs)
        pairs = annotate_comparisons(tables.comparisons(settings), found.runs, list(METRICS))
    files = {"predictions": found.predictions, "leaderboard": board, "comparisons": pairs, "runs": found.runs}
    with as_input_error(OSError, prefix=f"{target} cannot be written to. Choose another folder with --out: "):
        for name, table in files.items():
            path = target / f"{name}.csv"
            if path.resolve() != source.resolve() and (name != "runs" or len(table)):
                write_atomically(path, to_csv(table))
    return Results(found.predictions, board, pairs, found.runs, found.notes, target)


@contextmanager
def _opened(source: Source) -> Iterator[Collection]:
    in_memory = isinstance(source, pd.DataFrame)
    with as_input_error(PredictionsError, prefix="" if in_memory else f"{source}: "):
        yield (Collection(source, pd.DataFrame(), []) if isinstance(source, pd.DataFrame) else collect(Path(source)))
