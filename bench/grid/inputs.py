"""Everything that a study names, read and checked before any training."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import xxhash

from milbench.datasets import splits
from milbench.datasets.cohort import Cohort, read_cohort
from milbench.datasets.errors import DataError, some
from milbench.datasets.splits import Split
from milbench.datasets.store import Store, Tracker, check_aligned, open_store
from milbench.errors import InputError, Problems
from milbench.grid.entries import Entry, resolve_entries
from milbench.reports.predictions import MACRO
from milbench.study import Features, Study


@dataclass(frozen=True)
class FeatureSet:
    block: Features
    stores: list[Store]

    @cached_property
    def digest(self) -> str:
        """A hash of every value in every bag."""
        return xxhash.xxh3_128_hexdigest(repr([(store.dim, store.digests) for store in self.stores]).encode())


@dataclass(frozen=True)
class Inputs:
    entries: list[Entry]
    cohort: Cohort
    splits: list[Split]
    notes: list[str]


def read_inputs(study: Study) -> Inputs:
    """The quick checks: the aggregators, the label table and the splits."""
    problems, data = Problems(), study.data
    entries = resolve_entries(study, problems)
    with problems.catching(DataError):
        cohort = read_cohort(data.labels, data.targets, slide=data.slide, patient=data.patient, positive=data.positive)
        if MACRO in cohort.targets.names:
            raise InputError(f"{data.labels}: the name {MACRO!r} is kept for the mean over labels. Rename that label.")
        folds = _make_splits(study, cohort)
    problems.raise_any()
    return Inputs(entries, cohort, folds, cohort.notes + _split_notes(study, cohort, folds))


def open_feature_sets(study: Study, inputs: Inputs, cache: Path, track: Tracker) -> list[FeatureSet]:
    """The slow checks: every bag is read, unless its store is up to date."""
    problems, feature_sets = Problems(), []
    for block in study.features:
        with problems.catching(DataError):
            stores = [open_store(path, inputs.cohort.slides, cache, track) for path in block.path]
            check_aligned(stores, inputs.cohort.slides)
            for store in stores:
                _refuse_copies_across_parts(store, inputs)
            feature_sets.append(FeatureSet(block, stores))
    problems.raise_any()
    return feature_sets


def _make_splits(study: Study, cohort: Cohort) -> list[Split]:
    if study.split.folds:
        folds = splits.cross_validation(cohort, study.split.folds, study.split.seed)
    elif study.split.column:
        folds = [splits.from_column(cohort, study.split.column, study.split.seed)]
    else:
        folds = [splits.holdout(cohort, study.split.seed)]
    for split in folds:
        splits.check_trainable(cohort, split)
    return folds


def _split_notes(study: Study, cohort: Cohort, folds: list[Split]) -> list[str]:
    sizes = ", ".join(f"{len(rows)} {part}" for part, rows in folds[0].parts.items())
    if study.split.column:
        notes = [f"Split by the column {study.split.column!r}: {sizes} slides."]
    elif study.split.folds:
        notes = [f"{len(folds)} stratified folds by patient; the first has {sizes} slides."]
    else:
        notes = [f"Stratified split by patient: {sizes} slides."]
        if cohort.table.header.has("split"):
            notes.append('The table\'s own split is not used. To use it, set column = "split" under [split].')
    learnable = [splits.has_both_classes(cohort.targets.values[split.train]) for split in folds]
    if flat := [name for index, name in enumerate(cohort.targets.names) if not all(ok[index] for ok in learnable)]:
        notes.append(f"Training has only one class of {some(flat)}, so that cannot be learned.")
    return notes


def _refuse_copies_across_parts(store: Store, inputs: Inputs) -> None:
    for split in inputs.splits:
        if copies := splits.straddling(split, store.digests):
            groups = [" = ".join(inputs.cohort.slides[row] for row in rows) for rows in copies]
            raise InputError(
                f"{store.source}: slides in different parts of the split have identical features, which would leak "
                f"into the scores: {some(groups)}. Keep one row for each."
            )
