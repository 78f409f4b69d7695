"""The training protocol, which is the same for every aggregator."""

import math
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from milbench.aggregators import Model
from milbench.reports.stats.metrics import macro_auroc
from milbench.study import Training
from milbench.training.graphs import Snapshot
from milbench.training.lanes import Pause, Work
from milbench.training.loader import BagLoader, PatchCap
from milbench.training.randomness import numpy_state, random_state, set_random_state
from milbench.training.step import TrainingStep

_STEPS_PER_TURN = 4


class DivergenceError(ArithmeticError):
    """A loss or a prediction stopped being finite."""


@dataclass(frozen=True)
class Epoch:
    epoch: int
    train_loss: float
    val_loss: float
    val_auroc: float
    lr: float
    train_seconds: float
    val_seconds: float

    @property
    def merit(self) -> tuple[float, float]:
        """Validation macro-AUROC, with ties, or an undefined AUROC, left to the validation loss."""
        return -1 if math.isnan(self.val_auroc) else self.val_auroc, -self.val_loss


@dataclass(frozen=True)
class Supervision:
    """All the labels that training may see. Test slides are not part of it."""

    train: list[int]
    train_targets: Tensor
    val: list[int]
    val_targets: Tensor


def learning_rate(update: int, updates_per_epoch: int, options: Training) -> float:
    """Linear warm-up, then cosine annealing to zero at the last possible epoch."""
    warmup = round(options.warmup_epochs * updates_per_epoch)
    if update < warmup:
        return options.lr * (update + 1) / warmup
    progress = (update - warmup) / (options.epochs * updates_per_epoch - warmup)
    return options.lr * (1 + math.cos(math.pi * progress)) / 2


def evaluate(model: Model, loader: BagLoader, slides: Sequence[int]) -> Work[Tensor]:
    """The logits behind the probabilities of whole bags, [slides, C], on the device."""
    model.eval()
    batches, outputs = loader.group(slides), []
    for batch in batches:
        with torch.no_grad():
            outputs.append(model(loader.batch(batch, model.input_dtype)).final_logits)
        yield Pause.GIVE_WAY
    position = {slide: row for row, slide in enumerate(slide for batch in batches for slide in batch)}
    logits = loader.rows(torch.cat(outputs), [position[slide] for slide in slides])
    yield Pause.UNTIL_DONE
    if not logits.isfinite().all():
        raise DivergenceError("Predictions are not finite. Lower lr, or set standardize = true.")
    return logits


class Trainer:
    """Trains one model with early stopping, an epoch at a time. Between epochs, its state can be stored."""

    def __init__(
        self,
        model: Model,
        loader: BagLoader,
        labels: Supervision,
        options: Training,
        order_seed: int,
        eager: str | None = None,
    ) -> None:
        self.model, self.curve = model, list[Epoch]()
        self._loader, self.labels, self._options = loader, labels, options
        self._shuffler, self._sampler = np.random.RandomState(order_seed), np.random.RandomState(order_seed ^ 1)
        self._cap = PatchCap(options.max_patches, self._sampler) if options.max_patches else None
        task = model.aggregator.task
        self._frequencies = task.balancing_frequencies(labels.train_targets) if options.balanced else None
        if self._frequencies is not None:
            # Otherwise positive weights would correct the same imbalance a second time.
            task.fit(labels.train_targets, self._frequencies)
        self._targets = labels.train_targets.to(loader.device)
        self._row = {slide: row for row, slide in enumerate(labels.train)}
        self._best_weights: dict[str, Tensor] = {}
        self.step = TrainingStep(model, options.weight_decay, eager)

    @property
    def finished(self) -> bool:
        waited = len(self.curve) - best_epoch(self.curve).epoch if self.curve else 0
        return len(self.curve) >= self._options.epochs or waited >= self._options.patience

    def rehearse(self, loader: BagLoader, scored: int) -> None:
        """Step on the largest bag, score the bag `scored`, and undo it all, so that a lack of memory shows at once."""
        before, sampler = Snapshot(self.step.state), self._sampler.get_state()
        self.model.train()
        self._step([max(self.labels.train, key=self._loader.length)], self._options.lr)
        before.restore()
        with torch.no_grad():
            self.model.eval()(loader.batch([scored], self.model.input_dtype))
        self._sampler.set_state(sampler)

    def train_on(self, order: Sequence[int], first_update: int = 0) -> Work[float]:
        """Steps over these bags. Returns the last learning rate."""
        self.model.train()
        for update, start in enumerate(range(0, len(order), self._options.accumulate), first_update):
            lr = learning_rate(update, self._updates, self._options)
            self._step(order[start : start + self._options.accumulate], lr)
            if update % _STEPS_PER_TURN == 0:
                yield Pause.GIVE_WAY
        yield Pause.UNTIL_DONE
        return lr

    def epoch(self) -> Work[Epoch]:
        started, number, slides = time.perf_counter(), len(self.curve) + 1, self.labels.train
        if self._frequencies is None:
            order = self._shuffler.permutation(slides).tolist()
        else:
            order = self._shuffler.choice(slides, len(slides), p=self._frequencies.numpy()).tolist()
        lr = yield from self.train_on(order, len(self.curve) * self._updates)
        if not math.isfinite(train_loss := self.step.take_loss() / self._updates):
            raise DivergenceError(f"The loss is {train_loss} in epoch {number}. Lower lr, or set standardize = true.")
        trained = time.perf_counter()
        logits, truth = (yield from evaluate(self.model, self._loader, self.labels.val)), self.labels.val_targets
        val_loss = float(self.model.aggregator.task.loss(logits, truth.to(logits.device)).mean())
        val_auroc = float(macro_auroc(truth.numpy(), probabilities(self.model, logits).numpy()))
        epoch = Epoch(number, train_loss, val_loss, val_auroc, lr, trained - started, time.perf_counter() - trained)
        self.curve.append(epoch)
        if best_epoch(self.curve) is epoch:
            self._best_weights = {name: weight.clone() for name, weight in self.model.state_dict().items()}
        return epoch

    def keep_best(self) -> None:
        self.model.load_state_dict(self._best_weights)

    def state(self) -> dict[str, Any]:
        """Tensors and plain values, from which `resume` goes on as if nothing had happened."""
        tensors = [] if self.finished else [each.detach() for each in self.step.state]
        return {
            "curve": [astuple(epoch) for epoch in self.curve],
            "best_weights": self._best_weights,
            "tensors": tensors,
            "order": [numpy_state(each) for each in (self._shuffler, self._sampler)],
            "random": random_state(self._loader.device),
        }

    @torch.no_grad()
    def resume(self, state: dict[str, Any]) -> None:
        self.curve, self._best_weights = [Epoch(*epoch) for epoch in state["curve"]], state["best_weights"]
        for tensor, stored in zip(self.step.state, state["tensors"], strict=not self.finished):
            tensor.copy_(stored)
        for generator, stored in zip((self._shuffler, self._sampler), state["order"], strict=True):
            generator.set_state(stored)
        set_random_state(state["random"], self._loader.device)

    @property
    def _updates(self) -> int:
        return math.ceil(len(self.labels.train) / self._options.accumulate)

    def _step(self, slides: Sequence[int], lr: float) -> None:
        loader, dtype = self._loader, self.model.input_dtype
        batches = (
            (loader.batch(batch, dtype, self._cap), loader.rows(self._targets, [self._row[each] for each in batch]))
            for batch in loader.group(slides, self._cap)
        )
        self.step(batches, lr, len(slides))


def best_epoch(curve: Sequence[Epoch]) -> Epoch:
    return max(curve, key=lambda epoch: epoch.merit)


def probabilities(model: Model, logits: Tensor) -> Tensor:
    """In float64 on the CPU: float32 would round confident slides to a tie at 1."""
    return model.aggregator.task.activation(logits.cpu().double())
