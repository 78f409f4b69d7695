"""Attention pooling over the patches of padded bags."""

import torch
from torch import Tensor, nn

from milbench.aggregators.layers.basic import Linear, linear
from milbench.aggregators.layers.dropout import Dropout, keep_mask


def hide_padding(scores: Tensor, mask: Tensor) -> Tensor:
    """scores [B, K, N] in float32, with −inf where mask [B, N] is false."""
    return torch.where(mask[:, None], scores.float(), -torch.inf)


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    return hide_padding(scores, mask).softmax(-1)


def similarity(queries: Tensor, tokens: Tensor) -> Tensor:
    """Dot products of queries [B or 1, K, W] with tokens [B, N, W] → [B, K, N]."""
    return (tokens @ queries.to(tokens.dtype).mT).mT


def pool(weights: Tensor, tokens: Tensor) -> Tensor:
    """Weighted sums, [B, K, N] × [B, N, W] → [B, K, W] in float32."""
    return (weights.to(tokens.dtype) @ tokens).float()


class AttentionScores(nn.Module):
    """w · (tanh(V h) ⊙ σ(U h)), or w · tanh(V h) when not gated: [B, N, W] → [B, K, N]."""

    def __init__(self, width: int, hidden: int, rows: int, *, gated: bool, dropout: float = 0.0) -> None:
        super().__init__()
        self.content = Linear(width, hidden)
        self.gate = Linear(width, hidden) if gated else None
        # Dropout on each of two factors is one mask on their product.
        self.dropout = Dropout(1 - (1 - dropout) ** 2 if gated else dropout)
        self.score = nn.Linear(hidden, rows)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.content(tokens).tanh()
        if self.gate is not None:
            hidden = hidden * self.gate(tokens).sigmoid()
        weight: Tensor = self.score.weight
        if rate := self.dropout.rate:
            hidden, weight = hidden * keep_mask(hidden, rate), weight / (1 - rate)
        return linear(hidden, weight, self.score.bias).mT
