"""One run: a pure function of its aggregator, options, feature set, fold and seed."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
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
from milbench.datasets.cohort import Cohort
from milbench.datasets.splits import Split
from milbench.grid.entries import Entry
from milbench.grid.inputs import FeatureSet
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

    @cached_property
    def table(self) -> pd.DataFrame:
        parts = np.empty(len(self.cohort.slides), object)
        for part, rows in self.split.parts.items():
            parts[rows] = part
        return pd.DataFrame({"slide_id": self.cohort.slides, "patient_id": self.cohort.patients, "part": parts})

    @cached_property
    def digest(self) -> str:
        """A hash of the slides, patients, parts and labels."""
        targets = self.cohort.targets
        return _digest([self.table.to_dict("list"), targets.task, targets.names, targets.values.tolist()])


@dataclass(frozen=True)
class Run:
    entry: Entry
    """With its precision and threads resolved."""
    features: FeatureSet
    fold: Fold
    seed: int

    @cached_property
    def blueprint(self) -> Blueprint:
        targets, training = self.fold.cohort.targets, self.entry.training
        return Blueprint(
            aggregator=self.entry.model,
            options=self.entry.options,
            dims=[store.dim for store in self.features.stores],
            task=targets.task,
            outputs=1 if training.per_label else len(targets.names),
            embed_width=self.features.block.embed_width,
            standardize=training.standardize,
            precision=training.precision,
        )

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


def execute(run: Run, loader: BagLoader, on_epoch: Callable[[Epoch], None]) -> RunOutput:
    started, targets = time.perf_counter(), run.fold.cohort.targets
    with repeatable(loader.device, run.entry.training.threads or torch.get_num_threads()):
        memory = PeakMemory(loader.device)
        moments = loader.moments(run.fold.split.train.tolist()) if run.blueprint.standardize else None
        members = [_train(run, columns, loader, moments, on_epoch) for columns in run.label_groups]
    per_label = run.entry.training.per_label
    model = PerLabelModel([member.model for member in members]) if per_label else members[0].model
    # Medians over epochs leave out the first epoch's compilation. A per-label bag passes through every member.
    train_time = sum(median(e.train_seconds for e in m.curve) / len(m.labels.train) for m in members)
    inference_time = sum(median(e.val_seconds for e in m.curve) / len(m.labels.val) for m in members)
    record = run.definition | {
        "labels": targets.names,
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
    return RunOutput(record, run.fold.table, predictions, curve, lambda path: aggregators.save(model, path))


def _train(
    run: Run,
    columns: list[int],
    loader: BagLoader,
    moments: tuple[Tensor, Tensor] | None,
    on_epoch: Callable[[Epoch], None],
) -> _Trained:
    split, values = run.fold.split, torch.from_numpy(run.fold.cohort.targets.values[:, columns])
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
        part: probabilities(model, evaluate(model, loader, split.parts[part].tolist())) for part in ("val", "test")
    }
    return _Trained(model.cpu(), curve, labels, scored)


def _predictions(fold: Fold, members: list[_Trained]) -> pd.DataFrame:
    targets, frames = fold.cohort.targets, []
    for part in "val", "test":
        scores = torch.cat([member.probabilities[part] for member in members], dim=1).numpy()
        cells = fold.cohort.long_table(fold.split.parts[part])
        frames.append(cells.assign(part=part, probability=scores[:, targets.reported].ravel(), task=targets.task))
    return pd.concat(frames, ignore_index=True)


def _digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())
