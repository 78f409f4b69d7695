"""Nyströmformer's iterative pseudo-inverse, applied without ever being formed."""

import torch
from torch import Tensor


class PseudoInverse:
    """Z ← Z p(A Z), with p(Y) = (13 − 15 Y + 7 Y² − Y³) / 4, from Z = Aᵀ / (largest row sum · largest column sum).

    Then Y = A Z follows Y ← Y p(Y) by itself, in two matrix products a step instead of four, and
    Z = Z₀ p(Y₀) p(Y₁) ... is only ever multiplied with thin matrices.

    `attention` A is [B, H, M, M], with rows that sum to 1; the maximum is per bag, over its heads. Landmark j stands
    for `counts[j]` equal ones, and its column holds their total.
    """

    def __init__(self, attention: Tensor, counts: Tensor, iterations: int) -> None:
        transposed = attention.mT * (counts / counts[:, None])
        self._start = transposed / transposed.sum(-1).amax((1, 2))[:, None, None, None]
        self._iterates = [(attention @ self._start).flatten(0, 1)] if iterations else []
        for _ in range(iterations - 1):
            self._iterates.append(_next(self._iterates[-1]))

    def times(self, columns: Tensor) -> Tensor:
        """Z @ columns, [B, H, M, K]."""
        flat = columns.flatten(0, 1)
        for iterate in reversed(self._iterates):
            flat = _polynomial_times(iterate, flat)
        return self._start @ flat.view_as(columns)

    def after(self, rows: Tensor) -> Tensor:
        """rows [B, H, K, M] @ Z."""
        flat = (rows @ self._start).flatten(0, 1).mT
        for iterate in self._iterates:
            flat = _polynomial_times(iterate.mT, flat)
        return flat.mT.view_as(rows)


def _next(y: Tensor) -> Tensor:
    """With S = Y² − 3.5 Y, Y p(Y) = (13 Y − 15 Y² + 7 Y³ − Y⁴) / 4 = (3.375 Y − 2.75 S − S²) / 4."""
    s = torch.baddbmm(y, y, y, beta=-3.5)
    return torch.baddbmm(torch.add(s, y, alpha=-3.375 / 2.75), s, s, beta=-2.75 / 4, alpha=-0.25)


def _polynomial_times(y: Tensor, x: Tensor) -> Tensor:
    inner = torch.baddbmm(x, y, torch.baddbmm(x, y, x, beta=7, alpha=-1), beta=15, alpha=-1)
    return torch.baddbmm(x, y, inner, beta=13 / 4, alpha=-1 / 4)
