"""The training protocol, which is the same for every aggregator."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from milbench.aggregators import Model
from milbench.reports.stats.metrics import macro_auroc
from milbench.study import Training
from milbench.training.loader import BagLoader, PatchCap
from milbench.training.step import TrainingStep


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


@torch.no_grad()
def evaluate(model: Model, loader: BagLoader, slides: Sequence[int]) -> Tensor:
    """The logits behind the probabilities of whole bags, [slides, C], on the device."""
    model.eval()
    batches = loader.group(slides)
    logits = torch.cat([model(loader.batch(batch, model.input_dtype)).final_logits for batch in batches])
    if not logits.isfinite().all():
        raise DivergenceError("Predictions are not finite. Lower lr, or set standardize = true.")
    position = {slide: row for row, slide in enumerate(slide for batch in batches for slide in batch)}
    return logits[[position[slide] for slide in slides]]


def fit(
    model: Model,
    loader: BagLoader,
    labels: Supervision,
    options: Training,
    order_seed: int,
    on_epoch: Callable[[Epoch], None],
) -> list[Epoch]:
    """Train with early stopping, leave the best epoch's weights in `model`, and return the learning curve."""
    step, shuffler = TrainingStep(model, options.weight_decay), np.random.RandomState(order_seed)
    targets = dict(zip(labels.train, labels.train_targets.to(loader.device), strict=True))
    cap = PatchCap(options.max_patches, np.random.RandomState(order_seed ^ 1)) if options.max_patches else None
    frequencies = model.aggregator.task.balancing_frequencies(labels.train_targets) if options.balanced else None
    if frequencies is not None:
        # Otherwise positive weights would correct the same imbalance a second time.
        model.aggregator.task.fit(labels.train_targets, frequencies)
    updates = math.ceil(len(labels.train) / options.accumulate)
    curve: list[Epoch] = []
    best_weights: dict[str, Tensor] = {}
    for epoch in range(options.epochs):
        started = time.perf_counter()
        if frequencies is None:
            order = shuffler.permutation(labels.train).tolist()
        else:
            order = shuffler.choice(labels.train, len(labels.train), p=frequencies.numpy()).tolist()
        total = torch.zeros((), device=loader.device)
        model.train()
        for update in range(updates):
            slides = order[update * options.accumulate : (update + 1) * options.accumulate]
            batches = (
                (loader.batch(batch, model.input_dtype, cap), torch.stack([targets[slide] for slide in batch]))
                for batch in loader.group(slides, cap)
            )
            lr = learning_rate(epoch * updates + update, updates, options)
            total += step(batches, lr, len(slides))
        if not math.isfinite(train_loss := float(total) / updates):
            raise DivergenceError(
                f"The loss is {train_loss} in epoch {epoch + 1}. Lower lr, or set standardize = true."
            )
        trained = time.perf_counter()
        val_loss, val_auroc = _validate(model, loader, labels)
        curve.append(
            Epoch(epoch + 1, train_loss, val_loss, val_auroc, lr, trained - started, time.perf_counter() - trained)
        )
        on_epoch(curve[-1])
        if (waited := curve[-1].epoch - best_epoch(curve).epoch) == 0:
            best_weights = {name: weight.clone() for name, weight in model.state_dict().items()}
        elif waited >= options.patience:
            break
    model.load_state_dict(best_weights)
    model.zero_grad()
    return curve


def best_epoch(curve: Sequence[Epoch]) -> Epoch:
    return max(curve, key=lambda epoch: epoch.merit)


def probabilities(model: Model, logits: Tensor) -> Tensor:
    """In float64 on the CPU: float32 would round confident slides to a tie at 1."""
    return model.aggregator.task.activation(logits.cpu().double())


def _validate(model: Model, loader: BagLoader, labels: Supervision) -> tuple[float, float]:
    logits = evaluate(model, loader, labels.val)
    loss = model.aggregator.task.loss(logits, labels.val_targets.to(loader.device)).mean()
    return float(loss), macro_auroc(labels.val_targets.numpy(), probabilities(model, logits).numpy())
