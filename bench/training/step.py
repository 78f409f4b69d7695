"""One optimiser step. Nothing in it waits for the device."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from milbench.aggregators import Bags, Model


class TrainingStep:
    """Fused AdamW, in its functional form: the optimiser class imports the compiler, which takes a second."""

    def __init__(self, model: Model, weight_decay: float) -> None:
        self._model, self._weight_decay = model, weight_decay
        self._parameters: list[Tensor] = list(model.parameters())
        self._means, self._squares = ([torch.zeros_like(each) for each in self._parameters] for _ in range(2))
        self._steps = [each.new_zeros(()) for each in self._parameters]

    def __call__(self, batches: Iterable[tuple[Bags, Tensor]], lr: float, bags: int = 1) -> Tensor:
        """Step on the mean loss of the `bags` bags that `batches` hold with their targets. Returns that loss."""
        for parameter in self._parameters:
            parameter.grad = None
        losses = []
        for batch, targets in batches:
            loss = self._model.loss(batch, targets).sum() / bags
            loss.backward()
            losses.append(loss.detach())
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in self._parameters]
        with torch.no_grad():
            adamw(
                self._parameters,
                gradients,
                self._means,
                self._squares,
                [],
                self._steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=lr,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )
        return sum(losses[1:], losses[0])
