"""Makes an aggregator of a plain `nn.Module` over one bag."""

import inspect
from typing import Any, ClassVar

import torch
from pydantic import Field, create_model
from torch import Tensor, nn
from torch.nn import functional as F

from milbench.aggregators.bags import Bags
from milbench.aggregators.errors import AggregatorError
from milbench.aggregators.interface import Aggregator, Options, Output
from milbench.aggregators.tasks import Task

_STORABLE = bool, int, float, str, list, tuple, type(None)


class OneBag(Aggregator):
    """Calls `module_type(dim, outputs, **options)` on each bag, [N, D], without its padding.

    The module returns logits [C], or logits and attention, [N] or [K, N].
    """

    module_type: ClassVar[type[nn.Module]]
    # Autocast would round the logits too, which ties slides in AUROC.
    mixed_precision = False

    def __init__(self, dim: int, task: Task, options: Options) -> None:
        super().__init__(dim, task, options)
        self.module = self.module_type(dim, task.outputs, **dict(options))

    def forward(self, bags: Bags) -> Output:
        features = bags.features
        with torch.autocast(features.device.type, torch.bfloat16, enabled=features.dtype == torch.bfloat16):
            # Copies, since the module may work in place.
            unpadded = [
                bag[:length].to(torch.float32, copy=True)
                for bag, length in zip(features, bags.lengths.tolist(), strict=True)
            ]
            results = [self._split(self.module(bag)) for bag in unpadded]

        def attention() -> Tensor:
            rows = [self._heatmap(weights, bag) for (_, weights), bag in zip(results, unpadded, strict=True)]
            return torch.stack([F.pad(each, (0, bags.capacity - each.shape[1])) for each in rows])

        return Output(logits=torch.stack([logits for logits, _ in results]), attention=attention)

    def _split(self, result: Any) -> tuple[Tensor, Tensor | None]:
        logits, weights = result if isinstance(result, tuple | list) and len(result) == 2 else (result, None)
        if not isinstance(logits, Tensor) or logits.numel() != self.task.outputs:
            found = f"the shape {list(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise AggregatorError(
                f"{self.module_type.__name__}.forward returned {found}. Return logits of the shape "
                f"[{self.task.outputs}], or those and the attention."
            )
        return logits.flatten().float(), weights

    def _heatmap(self, weights: Tensor | None, bag: Tensor) -> Tensor:
        rows = bag.new_ones(len(bag)) if weights is None else weights.float()
        if (rows.numel() != len(bag) and rows.shape[-1:] != bag.shape[:1]) or (rows < 0).any():
            raise AggregatorError(
                f"{self.module_type.__name__}.forward returned attention of the shape {list(rows.shape)}, from "
                f"{float(rows.detach().min()):.3g} up. Return weights ≥ 0, as [{len(bag)}] or [rows, {len(bag)}]."
            )
        return F.normalize(rows.reshape(-1, len(bag)).clamp(min=1e-30), p=1, eps=0)


def adapt(module_type: type[nn.Module]) -> type[Aggregator]:
    """The arguments after the first two become options, unless their defaults cannot be written in a study file."""
    parameters = list(inspect.signature(module_type.__init__, eval_str=True).parameters.values())[1:]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if len(named) < 2:
        raise AggregatorError(f"{module_type.__name__}.__init__ must start with the arguments (self, dim, outputs).")
    fields: dict[str, Any] = {
        each.name: _field(each)
        for each in named[2:]
        if each.default is each.empty or isinstance(each.default, _STORABLE)
    }
    attributes = {
        "__doc__": inspect.cleandoc(module_type.__doc__ or ""),
        "module_type": module_type,
        "options_type": create_model(f"{module_type.__name__}Options", __base__=Options, **fields),
        "order_invariant": getattr(module_type, "order_invariant", False),
        "search_space": getattr(module_type, "search_space", {}),
    }
    return type(module_type.__name__, (OneBag,), attributes)


def _field(parameter: inspect.Parameter) -> tuple[Any, Any]:
    default, kind = ... if parameter.default is parameter.empty else parameter.default, parameter.annotation
    if kind is parameter.empty:
        kind = Any if default is ... or default is None else type(default)
    # TOML and JSON have lists where Python has tuples.
    return kind, Field(default, strict=False) if isinstance(default, tuple) else default
