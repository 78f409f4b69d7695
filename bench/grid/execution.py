"""Running a study's grid: aggregator × backbone × magnification × fold × seed."""

import os
import traceback
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from milbench.audit.cohorts import MAIN
from milbench.audit.entries import Entry
from milbench.audit.inputs import Inputs, read_inputs
from milbench.audit.summary import summarise
from milbench.errors import as_input_error
from milbench.grid.progress import Display
from milbench.grid.run import Fold, Run, execute
from milbench.inference.attention import record_attention
from milbench.reports.render.spreadsheet import write_csv
from milbench.results.folder import Manifest, ResultsFolder, atomic_file
from milbench.results.report import Results, report
from milbench.study import Study
from milbench.training.device import choose_device, native_precision
from milbench.training.loader import BagLoader


def run(
    study: Study | str | PathLike[str],
    out: str | PathLike[str] = "results",
    *,
    device: str | None = None,
    quiet: bool = False,
) -> Results:
    """Train whatever `out` still lacks of the study's grid, and write the report.

    Bad input raises InputError before any training. A run that fails does not stop the others: it is
    listed in `Results.failures`, and tried again next time.
    """
    study = study if isinstance(study, Study) else Study.load(study)
    chosen_device, folder = choose_device(device), ResultsFolder(Path(out))
    unwritable = as_input_error(OSError, prefix=f"{out} cannot be written to. Make room or choose another folder: ")
    with unwritable, folder.locked(), Display(quiet).live() as display:
        folder.refuse_foreign_files()
        # An earlier start's choices are kept, so that a resumed grid gives the bits of an undisturbed one.
        earlier = folder.read_manifest() if folder.has_manifest else None
        precision = earlier.precision if earlier else native_precision(chosen_device)
        threads = earlier.threads if earlier else torch.get_num_threads()
        inputs = read_inputs(study, folder.cache, display.track_slides)
        display.say(summarise(inputs))
        entries = [entry.settled(precision, threads) for entry in inputs.entries]
        runs = _plan(entries, inputs, study.grid.seeds)
        _record(study, inputs, folder, Manifest([run.id for run in runs], precision, threads, inputs.notes))
        pending = [run for run in runs if not folder.is_finished(run.id)]
        precisions = " and ".join(sorted({entry.training.precision for entry in entries}))
        display.say(f"{len(runs)} runs, {len(runs) - len(pending)} already finished; {chosen_device}, {precisions}.")
        display.expect(pending)
        for _, sharing_features in groupby(pending, key=lambda run: run.features.digest):
            _execute_all(list(sharing_features), chosen_device, folder, display)
        finished = [run.id for run in runs if folder.is_finished(run.id)]
        record_attention(study, inputs, finished, folder, chosen_device, display.say)
        # A full report, once made, is kept up to date. Otherwise its figures would only slow the run down.
        return report(out, tables_only=not folder.has_page)


def _record(study: Study, inputs: Inputs, folder: ResultsFolder, manifest: Manifest) -> None:
    tables = [
        {"path": os.path.relpath(table.resolve(), folder.path.resolve()), "slide": rows.slide, "patient": rows.patient}
        for rows in (study.data, *study.external)
        for table in (rows.labels, rows.slides)
        if isinstance(table, Path)
    ]
    cohort = inputs.cohort.long_table(np.arange(len(inputs.cohort.slides)))
    folder.write_manifest(replace(manifest, tables=tables), cohort)
    left_out = pd.DataFrame(inputs.left_out.items(), columns=["slide_id", "reason"])
    for name, table in ("splits.csv", inputs.split_table), ("left_out.csv", left_out):
        if (folder.path / name).resolve() not in (path.resolve() for path in study.split.files or ()):
            with atomic_file(folder.path / name) as file:
                write_csv(table, file)


def _plan(entries: list[Entry], inputs: Inputs, seeds: Sequence[int]) -> list[Run]:
    """Feature sets are loaded once each, and every aggregator runs early, which informs the time estimate."""
    folds = [Fold(number, inputs.cohort, split, inputs.externals) for number, split in enumerate(inputs.splits)]
    return [
        Run(entry, features, fold, seed)
        for features in inputs.feature_sets
        for seed in seeds
        for fold in folds
        for entry in entries
    ]


def _execute_all(runs: list[Run], device: torch.device, folder: ResultsFolder, display: Display) -> None:
    torch.cuda.empty_cache()
    features = runs[0].features
    loaders = {
        name: BagLoader(stores, features.members[name], device, resident=name == MAIN)
        for name, stores in features.stores.items()
    }
    for run in runs:
        display.start(run)
        try:
            output = execute(run, loaders, display.epoch)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            folder.write_failure(run.id, cause, traceback.format_exc())
            display.finish(f"FAILED. {cause}")
        else:
            folder.write_run(run.id, output)
            display.finish(f"best epoch {', '.join(map(str, output.record['best_epochs']))}")
