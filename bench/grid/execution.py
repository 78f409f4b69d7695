"""Running a study's grid: aggregator × backbone × magnification × fold × seed."""

import os
import traceback
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from milbench.errors import as_input_error
from milbench.grid.entries import Entry
from milbench.grid.inputs import FeatureSet, Inputs, open_feature_sets, read_inputs
from milbench.grid.progress import Display
from milbench.grid.run import Fold, Run, execute
from milbench.results.folder import Manifest, ResultsFolder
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
    chosen_device, inputs, folder = choose_device(device), read_inputs(study), ResultsFolder(Path(out))
    unwritable = as_input_error(OSError, prefix=f"{out} cannot be written to. Make room or choose another folder: ")
    with unwritable, folder.locked(), Display(quiet).live() as display:
        # An earlier start's choices are kept, so that a resumed grid gives the bits of an undisturbed one.
        earlier = folder.read_manifest() if folder.has_manifest else None
        precision = earlier.precision if earlier else native_precision(chosen_device)
        threads = earlier.threads if earlier else torch.get_num_threads()
        for note in inputs.notes:
            display.say(note)
        feature_sets = open_feature_sets(study, inputs, folder.cache, display.track_files)
        entries = [_settled(entry, precision, threads) for entry in inputs.entries]
        runs = _plan(entries, feature_sets, inputs, study.grid.seeds)
        labels = os.path.relpath(study.data.labels.resolve(), folder.path.resolve())
        manifest = Manifest([run.id for run in runs], precision, threads, inputs.notes, labels, study.data.slide)
        folder.write_manifest(manifest, inputs.cohort.long_table(np.arange(len(inputs.cohort.slides))))
        pending = [run for run in runs if not folder.is_finished(run.id)]
        precisions = " and ".join(sorted({entry.training.precision for entry in entries}))
        display.say(f"{len(runs)} runs, {len(runs) - len(pending)} already finished; {chosen_device}, {precisions}.")
        display.expect(pending)
        for _, sharing_features in groupby(pending, key=lambda run: run.features.digest):
            _execute_all(list(sharing_features), chosen_device, folder, display)
        # A full report, once made, is kept up to date. Otherwise its figures would only slow the run down.
        return report(out, tables_only=not folder.has_page)


def _settled(entry: Entry, precision: str, threads: int) -> Entry:
    training = entry.training
    choices = {
        "precision": precision if training.precision == "auto" else training.precision,
        "threads": training.threads or threads,
    }
    return replace(entry, training=training.model_copy(update=choices))


def _plan(entries: list[Entry], feature_sets: list[FeatureSet], inputs: Inputs, seeds: Sequence[int]) -> list[Run]:
    """Feature sets are loaded once each, and every aggregator runs early, which informs the time estimate."""
    folds = [Fold(number, inputs.cohort, split) for number, split in enumerate(inputs.splits)]
    return [
        Run(entry, features, fold, seed)
        for features in feature_sets
        for seed in seeds
        for fold in folds
        for entry in entries
    ]


def _execute_all(runs: list[Run], device: torch.device, folder: ResultsFolder, display: Display) -> None:
    torch.cuda.empty_cache()
    loader = BagLoader(runs[0].features.stores, device)
    for run in runs:
        display.start(run)
        try:
            output = execute(run, loader, display.epoch)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            folder.write_failure(run.id, cause, traceback.format_exc())
            display.finish(f"FAILED. {cause}")
        else:
            folder.write_run(run.id, output)
            display.finish(f"best epoch {', '.join(map(str, output.record['best_epochs']))}")
