"""Dropout from raw random bits. On a CPU, torch's masks cost as much as the matrix products."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LEVELS = 2**16
_SMALL = 4096
"""Up to this many values, seeding a bit generator takes longer than torch's own mask."""


def _draws_own_bits(x: Tensor) -> bool:
    return x.is_cpu and x.numel() > _SMALL


def keep_mask(like: Tensor, rate: float) -> Tensor:
    """Zeros with probability `rate`, else ones. It follows torch's seed."""
    mask = torch.empty_like(like, memory_format=torch.contiguous_format)
    if not _draws_own_bits(like):
        return mask.bernoulli_(1 - rate)
    words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((like.numel() + 3) // 4)
    levels = torch.from_numpy(words.view(np.int16)[: like.numel()]).view(like.shape)
    return torch.ge(levels, int(rate * _LEVELS) - _LEVELS // 2, out=mask)


def dropout(x: Tensor, rate: float) -> Tensor:
    if rate == 0:
        return x
    if not _draws_own_bits(x):
        return F.dropout(x, rate)
    return (x * keep_mask(x, rate)).mul_(1 / (1 - rate))


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.training_rate = rate

    @property
    def rate(self) -> float:
        """The rate in force: zero in eval mode."""
        return self.training_rate if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.rate)
