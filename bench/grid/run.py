"""One run: a pure function of its aggregator, options, feature set, fold and seed."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import torch
import xxhash
from torch import Tensor

from milbench import aggregators
from milbench.aggregators import Blueprint, Model, PerLabelModel
from milbench.audit.cohorts import MAIN
from milbench.audit.entries import Entry
from milbench.audit.inputs import FeatureSet
from milbench.datasets.cohort import Cohort
from milbench.datasets.splits.generated import Splitter
from milbench.datasets.splits.split import Split
from milbench.results.folder import RunId, RunOutput
from milbench.training.device import repeatable
from milbench.training.loader import BagLoader
from milbench.training.loop import Epoch, Supervision, best_epoch, evaluate, fit, probabilities
from milbench.training.measurement import PeakMemory, environment


@dataclass(frozen=True)
class Fold:
    number: int
    cohort: Cohort
    split: Split
    externals: Mapping[str, Cohort]

    @cached_property
    def digest(self) -> str:
        """A hash of the slides, patients, parts and labels."""
        cohorts = [
            [
                name,
                each.members,
                each.slides,
                each.patients,
                each.targets.task,
                each.targets.names,
                each.targets.values.tolist(),
            ]
            for name, each in {MAIN: self.cohort, **self.externals}.items()
        ]
        return _digest([cohorts, [rows.tolist() for rows in self.split.parts.values()]])

    @property
    def scored(self) -> dict[str, tuple[Cohort, list[int]]]:
        """The bags that get predictions, by part."""
        own = {
            part: (self.cohort, rows.tolist())
            for part, rows in self.split.parts.items()
            if part != "train" and len(rows)
        }
        return own | {name: (each, list(range(len(each.slides)))) for name, each in self.externals.items()}


@dataclass(frozen=True)
class Run:
    entry: Entry
    """With its precision and threads resolved."""
    features: FeatureSet
    fold: Fold
    seed: int

    @cached_property
    def blueprint(self) -> Blueprint:
        return self.entry.blueprint(self.features.dims, self.features.block.embed_width, self.fold.cohort.targets)

    @cached_property
    def split(self) -> Split:
        """The fold's, less any training patients that `train_fraction` leaves out."""
        split, share = self.fold.split, self.entry.training.train_fraction
        if share is None:
            return split
        return replace(split, train=Splitter(self.fold.cohort).fraction(split.train, share, self.seed_for("fraction")))

    @cached_property
    def definition(self) -> dict[str, Any]:
        """All that decides the result, beside the fold's number and the seed."""
        return {
            "model": asdict(self.blueprint),
            "train": self.entry.training.model_dump(exclude_none=True),
            "features_digest": self.features.digest,
            "cohort_digest": self.fold.digest,
        }

    @cached_property
    def id(self) -> RunId:
        block = self.features.block
        names = self.entry.name, block.backbone, block.magnification, self.fold.number, self.seed
        return RunId(*names, digest=_digest([names, self.definition]))

    @property
    def label_groups(self) -> list[list[int]]:
        """The target columns of each model that the run trains."""
        columns = list(range(len(self.fold.cohort.targets.names)))
        return [[column] for column in columns] if self.entry.training.per_label else [columns]

    def seed_for(self, purpose: str) -> int:
        """The aggregator is no part of it, so that all of them see the bags in the same order."""
        return int(_digest([purpose, self.seed, self.fold.number])[:8], 16)


@dataclass(frozen=True)
class _Trained:
    model: Model
    curve: list[Epoch]
    labels: Supervision
    probabilities: dict[str, Tensor]


def execute(run: Run, loaders: Mapping[str, BagLoader], on_epoch: Callable[[Epoch], None]) -> RunOutput:
    """`loaders` is by cohort, as `FeatureSet.stores` is."""
    started, cohort, loader = time.perf_counter(), run.fold.cohort, loaders[MAIN]
    targets = cohort.targets
    with repeatable(loader.device, run.entry.training.threads or torch.get_num_threads()):
        memory = PeakMemory(loader.device)
        moments = loader.moments(run.split.train.tolist()) if run.blueprint.standardize else None
        members = [_train(run, columns, loaders, moments, on_epoch) for columns in run.label_groups]
    per_label = run.entry.training.per_label
    model = PerLabelModel([member.model for member in members]) if per_label else members[0].model
    # Medians over epochs leave out the first epoch's compilation. A per-label bag passes through every member.
    train_time = sum(median(e.train_seconds for e in m.curve) / len(m.labels.train) for m in members)
    inference_time = sum(median(e.val_seconds for e in m.curve) / len(m.labels.val) for m in members)
    record = run.definition | {
        "labels": targets.names,
        "encoders": [store.encoder for store in run.features.stores[MAIN]],
        "positive_is_known": targets.positive_is_known,
        "best_epochs": [best_epoch(member.curve).epoch for member in members],
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "bags_per_second": 1 / train_time,
        "inference_bags_per_second": 1 / inference_time,
        "peak_memory_mb": memory.megabytes(),
        "seconds": time.perf_counter() - started,
        "environment": environment(loader.device),
    }
    curve = pd.DataFrame(
        {"label": targets.names[index] if per_label else "all"} | asdict(epoch)
        for index, member in enumerate(members)
        for epoch in member.curve
    )
    predictions = _predictions(run.fold, members)
    parts = run.split.part_of(len(cohort.slides))
    split = pd.DataFrame({"slide_id": cohort.slides, "patient_id": cohort.patients, "part": parts})
    return RunOutput(record, split, predictions, curve, lambda path: aggregators.save(model, path))


def _train(
    run: Run,
    columns: list[int],
    loaders: Mapping[str, BagLoader],
    moments: tuple[Tensor, Tensor] | None,
    on_epoch: Callable[[Epoch], None],
) -> _Trained:
    split, values, loader = run.split, torch.from_numpy(run.fold.cohort.targets.values[:, columns]), loaders[MAIN]
    labelled = ~values.isnan().all(1).numpy()
    train, val = split.train[labelled[split.train]].tolist(), split.val.tolist()
    labels = Supervision(train, values[train], val, values[val])
    torch.manual_seed(run.seed_for(f"weights of {columns[0]}"))
    model = Model(run.blueprint)
    model.aggregator.fit(labels.train_targets)
    if model.standardizer and moments:
        model.standardizer.fit(*moments)
    curve = fit(model.to(loader.device), loader, labels, run.entry.training, run.seed_for("order"), on_epoch)
    scored = {
        part: probabilities(model, evaluate(model, loaders.get(part, loader), rows))
        for part, (_, rows) in run.fold.scored.items()
    }
    return _Trained(model.cpu(), curve, labels, scored)


def _predictions(fold: Fold, members: list[_Trained]) -> pd.DataFrame:
    targets, frames = fold.cohort.targets, []
    for part, (cohort, rows) in fold.scored.items():
        scores = torch.cat([member.probabilities[part] for member in members], dim=1).numpy()
        cells = cohort.long_table(np.array(rows))
        frames.append(cells.assign(part=part, probability=scores[:, targets.reported].ravel(), task=targets.task))
    return pd.concat(frames, ignore_index=True)


def _digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())
