"""One optimiser step. Nothing in it waits for the device."""

from collections.abc import Iterable

import torch
from torch import Tensor

from milbench.aggregators import Bags, Model


class TrainingStep:
    def __init__(self, model: Model, weight_decay: float) -> None:
        self._model = model
        self._optimizer = torch.optim.AdamW(model.parameters(), weight_decay=weight_decay, fused=True)

    def __call__(self, batches: Iterable[tuple[Bags, Tensor]], lr: float, bags: int = 1) -> Tensor:
        """Step on the mean loss of the `bags` bags that `batches` hold with their targets. Returns that loss."""
        self._optimizer.zero_grad()
        losses = []
        for batch, targets in batches:
            loss = self._model.loss(batch, targets).sum() / bags
            loss.backward()
            losses.append(loss.detach())
        self._optimizer.param_groups[0]["lr"] = lr
        self._optimizer.step()
        return sum(losses[1:], losses[0])
