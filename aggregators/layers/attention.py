"""Multi-head attention among a bag's learned queries, and from those queries to its patches."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from milbench.aggregators.layers.basic import Linear, linear, normalize
from milbench.aggregators.layers.dropout import Dropout, dropout
from milbench.aggregators.layers.pooling import masked_softmax, pool, similarity


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[B, N, H · d] → [B, H, N, d]."""
    return torch.unflatten(x, -1, (heads, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    """[B, H, N, d] → [B, N, H · d]."""
    return x.transpose(1, 2).flatten(2)


def attention_weights(queries: Tensor, keys: Tensor, mask: Tensor | None = None) -> Tensor:
    """softmax(q kᵀ / √d), [B, H, Q, N], over the keys where mask [B, N] is true, or plus a mask of floats."""
    scores: Tensor = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    if mask is not None:
        bias = mask if mask.is_floating_point() else torch.where(mask, 0, -torch.inf)
        scores += bias.to(scores.dtype)[:, None, None]
    return scores.softmax(-1)


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, rate: float = 0) -> Tensor:
    """Scaled dot-product attention on [B, H, ·, d] tensors, with dropout on the weights."""
    # The CPU's fused kernel has no dropout, and in bf16 it is slower than two plain products.
    if keys.is_cpu and (rate or keys.dtype == torch.bfloat16):
        return dropout(attention_weights(queries, keys, mask), rate) @ values
    if mask is not None and mask.is_floating_point():
        mask = mask.to(keys.dtype)
    return F.scaled_dot_product_attention(
        queries.expand(len(keys), -1, -1, -1), keys, values, None if mask is None else mask[:, None, None], rate
    )


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int, dropout: float, *, bias: bool) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(width, 3 * heads * head_width, bias=bias)
        self.dropout = Dropout(dropout)
        self.out = Linear(heads * head_width, width)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = split_heads(self.qkv(x), 3 * self.heads).chunk(3, dim=1)
        attended: Tensor = self.out(merge_heads(attend(queries, keys, values, rate=self.dropout.rate)))
        return attended


class NormedPatches:
    """LayerNorm(tokens), with the gain and bias left for the consumer to fold into its weights."""

    def __init__(self, tokens: Tensor, norm: nn.LayerNorm, mask: Tensor) -> None:
        self.tokens = normalize(tokens)
        self.gain, self.bias = norm.weight, norm.bias
        self.mask = mask


class PatchAttention(nn.Module):
    """Attention from projected queries to the keys and values of a bag's patches.

    With few queries no patch is ever projected: q · (W_k x) = (W_kᵀ q) · x, and Σ a W_v x = W_v Σ a x.
    Whichever order needs fewer operations is taken. Keys have no bias, since the softmax cancels it.
    """

    def __init__(self, dim: int, width: int, heads: int, *, value_bias: bool) -> None:
        super().__init__()
        self.heads = heads
        self.key = nn.Linear(dim, width, bias=False)
        self.value = nn.Linear(dim, width, bias=value_bias)

    def forward(self, queries: Tensor, patches: NormedPatches, rate: float) -> tuple[Tensor, Callable[[], Tensor]]:
        """queries [B or 1, Q, W] → results [B, Q, W], and the weights [B, Q, N] averaged over heads."""
        count, width = queries.shape[1:]
        capacity, dim = patches.tokens.shape[1:]
        folded_cost = count * dim * (width + self.heads * capacity)
        direct_cost = capacity * width * (dim + count)
        order = self._folded if folded_cost <= direct_cost else self._direct
        results, weights = order(split_heads(queries, self.heads), patches, rate)
        return merge_heads(results).to(queries.dtype), lambda: weights().float().mean(1)

    def _folded(self, queries: Tensor, patches: NormedPatches, rate: float) -> tuple[Tensor, Callable[[], Tensor]]:
        heads, count, head_width = queries.shape[1:]
        key_weight = self.key.weight.to(queries.dtype).view(heads, head_width, -1)
        value_weight = self.value.weight.to(queries.dtype).view(heads, head_width, -1)
        folded = torch.einsum("bhqd,hdw->bhqw", queries, key_weight) * (patches.gain * head_width**-0.5)
        weights = masked_softmax(similarity(folded.flatten(1, 2), patches.tokens), patches.mask)
        kept = dropout(weights, rate)
        # Under dropout a row no longer sums to 1, so each bias is scaled by the row's sum.
        totals = kept.sum(-1, keepdim=True)
        pooled = pool(kept, patches.tokens) * patches.gain + totals * patches.bias
        pooled = pooled.to(queries.dtype).unflatten(1, (heads, count))
        results = torch.einsum("bhqw,hdw->bhqd", pooled, value_weight)
        if self.value.bias is not None:
            results = results + totals.view(-1, heads, count, 1) * self.value.bias.view(heads, 1, -1)
        return results, lambda: weights.view(len(weights), heads, count, -1)

    def _direct(self, queries: Tensor, patches: NormedPatches, rate: float) -> tuple[Tensor, Callable[[], Tensor]]:
        queries = queries.to(patches.tokens.dtype)
        keys = split_heads(linear(patches.tokens, self.key.weight * patches.gain), self.heads)
        values = linear(patches.tokens, self.value.weight * patches.gain, self.value(patches.bias))
        results = attend(queries, keys, split_heads(values, self.heads), patches.mask, rate)
        return results, lambda: attention_weights(queries.float(), keys.float(), patches.mask)
