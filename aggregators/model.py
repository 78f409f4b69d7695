"""A ready-to-use model: input preparation, then an aggregator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from milbench.aggregators.bags import Bags
from milbench.aggregators.errors import AggregatorError
from milbench.aggregators.interface import Output
from milbench.aggregators.layers.embedding import MetaEmbedder, Standardizer
from milbench.aggregators.registry import lookup, resolve_options
from milbench.aggregators.tasks import make_task

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """Everything needed to build a model again. It is stored with the weights."""

    aggregator: str
    options: dict[str, Any]
    dims: Sequence[int]
    """The width of each feature source. Several sources get a meta-embedder."""
    task: str
    outputs: int
    embed_width: int = 1024
    standardize: bool = False
    precision: str = "fp32"


@dataclass(frozen=True)
class Prediction:
    """One bag's result, on the CPU: logits [C], probabilities [C] and attention [K, N]."""

    logits: Tensor
    probabilities: Tensor
    attention: Tensor


class Predictor(nn.Module, ABC):
    @abstractmethod
    def predict(self, features: Tensor | ArrayLike) -> Prediction:
        """Score one bag, [N, D], without dropout."""


class Model(Predictor):
    """Optional standardisation, an optional meta-embedder, and one aggregator."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.dim = sum(blueprint.dims)
        self.standardizer = Standardizer(self.dim) if blueprint.standardize else None
        self.embedder = MetaEmbedder(blueprint.dims, blueprint.embed_width) if len(blueprint.dims) > 1 else None
        self.aggregator = lookup(blueprint.aggregator)(
            self.embedder.width if self.embedder else self.dim,
            make_task(blueprint.task, blueprint.outputs),
            resolve_options(blueprint.aggregator, blueprint.options),
        )

    @property
    def input_dtype(self) -> torch.dtype:
        """The narrowest dtype in which features can arrive without changing the result."""
        return torch.float32 if self.standardizer else PRECISIONS[self.blueprint.precision]

    def forward(self, bags: Bags) -> Output:
        features = self.standardizer(bags.features) if self.standardizer else bags.features
        features = features.to(PRECISIONS[self.blueprint.precision])
        if self.embedder:
            features = self.embedder(features)
        output: Output = self.aggregator(Bags(features, bags.lengths))
        return output

    def loss(self, bags: Bags, targets: Tensor) -> Tensor:
        """Each bag's whole training loss, [B]."""
        first, *rest = self.aggregator.losses(self(bags), targets).values()
        return sum(rest, first)

    @torch.no_grad()
    def predict(self, features: Tensor | ArrayLike) -> Prediction:
        bag = torch.as_tensor(features, dtype=torch.float32, device=next(self.parameters()).device)
        if bag.ndim != 2 or len(bag) == 0 or bag.shape[1] != self.dim:
            raise AggregatorError(
                f"This model takes one bag of shape [N, {self.dim}] with N ≥ 1, not {list(bag.shape)}."
            )
        if not bag.isfinite().all():
            raise AggregatorError("The bag holds NaN or infinite values. Remove those patches.")
        was_training = self.training
        self.eval()
        try:
            output = self(Bags.of([bag]))
            probabilities = self.aggregator.task.activation(output.final_logits)
            return Prediction(output.logits[0].cpu(), probabilities[0].cpu(), output.attention()[0].cpu())
        finally:
            self.train(was_training)


class PerLabelModel(Predictor):
    """One single-output model per label, seen as one model with a heatmap row per label."""

    def __init__(self, members: Sequence[Model]) -> None:
        super().__init__()
        self.members = list(members)
        for index, member in enumerate(members):
            self.add_module(str(index), member)

    def predict(self, features: Tensor | ArrayLike) -> Prediction:
        parts = [member.predict(features) for member in self.members]
        return Prediction(
            torch.cat([part.logits for part in parts]),
            torch.cat([part.probabilities for part in parts]),
            torch.cat([part.attention for part in parts]),
        )


def build(
    name: str,
    *,
    dim: int | Sequence[int],
    task: str,
    outputs: int,
    embed_width: int = 1024,
    precision: str = "fp32",
    **options: Any,
) -> Model:
    """Build an untrained model. Several widths in `dim` put a meta-embedder in front of it."""
    if precision not in PRECISIONS:
        raise AggregatorError(f"Unknown precision {precision!r}. Choose from: {', '.join(PRECISIONS)}.")
    return Model(
        Blueprint(
            aggregator=name,
            options=resolve_options(name, options).model_dump(),
            dims=[dim] if isinstance(dim, int) else list(dim),
            task=task,
            outputs=outputs,
            embed_width=embed_width,
            precision=precision,
        )
    )
