"""Picking and reordering the rows of padded batches, with indices that live on the device."""

from typing import Any

import torch
from torch import Tensor


def take_rows(tokens: Tensor, index: Tensor) -> Tensor:
    """tokens [B, N, W] and index [B, ...] → [B, ..., W]."""
    batch, capacity, width = tokens.shape
    starts = torch.arange(0, batch * capacity, capacity, device=index.device)
    flat_index = (index.reshape(batch, -1) + starts[:, None]).flatten()
    return tokens.reshape(-1, width).index_select(0, flat_index).view(*index.shape, width)


class _Permute(torch.autograd.Function):
    """A permutation's gradient is its inverse: a gather, where autograd would scatter and add."""

    @staticmethod
    def forward(ctx: Any, tokens: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse)
        return take_rows(tokens, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return take_rows(gradient, ctx.saved_tensors[0]), None, None


class Permutation:
    """The stable order that sorts each bag's rows by `keys` [B, N]."""

    def __init__(self, keys: Tensor) -> None:
        self._order = keys.argsort(dim=1, stable=True)
        self._inverse = self._order.argsort(dim=1)

    def apply(self, tokens: Tensor) -> Tensor:
        permuted: Tensor = _Permute.apply(tokens, self._order, self._inverse)
        return permuted

    def undo(self, tokens: Tensor) -> Tensor:
        restored: Tensor = _Permute.apply(tokens, self._inverse, self._order)
        return restored
