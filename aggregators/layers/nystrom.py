"""Nyström attention on padded batches, with each bag's own landmarks and pseudo-inverse."""

from collections.abc import Callable

import torch
from nystrom_attention.nystrom_attention import NystromAttention
from torch import Tensor, nn
from torch.nn import functional as F

from milbench.aggregators.layers.attention import attend, attention_weights, merge_heads, split_heads
from milbench.aggregators.layers.basic import LayerNorm, depthwise_conv, linear
from milbench.aggregators.layers.dropout import Dropout
from milbench.aggregators.layers.pooling import pool
from milbench.aggregators.layers.pseudo_inverse import PseudoInverse


class Segments:
    """How sequences of `lengths` [B] tokens divide into landmarks.

    The published layer pads each sequence on the left, with zeros that take part in attention, to a
    multiple of the landmarks. Here those zeros lie on the right, which attention cannot tell apart, and
    only the landmarks count from where they were. `capacity` is a multiple of `landmarks`, or less than it: then each
    token is a landmark, and the last one, which must be padding, stands for all the equal zeros that are left out.
    """

    def __init__(self, lengths: Tensor, capacity: int, landmarks: int, dtype: torch.dtype) -> None:
        positions, kept = torch.arange(capacity, device=lengths.device), min(landmarks, capacity)
        self.real = (positions < lengths[:, None]).to(dtype)[..., None]
        self.counts = 1.0 + (landmarks - kept) * (positions[:kept] == kept - 1)
        self.among_landmarks: Tensor | None = None
        self._membership: Tensor | None = None
        if kept < landmarks:
            self.attended = self.among_landmarks = self.counts.log()[None]
            return
        size = (lengths[:, None] + landmarks - 1) // landmarks
        pads = size * landmarks - lengths[:, None]
        owner = (positions + pads) // size
        self._membership = (owner[:, None] == positions[:landmarks, None]).to(dtype)
        self._size = size[..., None]
        self.attended = positions < size * landmarks

    def means(self, tokens: Tensor) -> Tensor:
        """[B, N, W] → [B, landmarks, W] in float32."""
        return tokens.float() if self._membership is None else (self._membership @ tokens).float() / self._size


class NystromLayer(nn.Module):
    """Pre-norm attention ≈ softmax(q k̃ᵀ) · softmax(q̃ k̃ᵀ)⁺ · softmax(q̃ kᵀ) · v, plus a convolution of v."""

    def __init__(self, width: int, heads: int, landmarks: int, iterations: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = LayerNorm(width)
        self.attn = NystromAttention(width, width // heads, heads, landmarks, iterations, residual_conv_kernel=kernel)
        self.dropout = Dropout(dropout)

    def forward(self, tokens: Tensor, segments: Segments) -> Tensor:
        """Update every token, [B, N, W]."""
        x = self.norm(tokens) * segments.real
        landmark_queries, landmark_keys, inverse = self._landmarks(x, segments)
        queries, keys, values = (linear(x, weight) for weight in self.attn.to_qkv.weight.chunk(3))
        summary = attend(
            landmark_queries.to(x.dtype),
            split_heads(keys, self.heads),
            split_heads(values, self.heads),
            segments.attended,
        )
        mixed = inverse.times(summary.float()).to(x.dtype)
        attended = merge_heads(
            attend(split_heads(queries, self.heads), landmark_keys.to(x.dtype), mixed, segments.among_landmarks)
        )
        kernels = self.attn.res_conv.weight[:, None].expand(-1, x.shape[-1] // self.heads, -1, -1, -1)
        local = depthwise_conv(values[:, :, None], kernels.flatten(0, 1), None, self.attn.res_conv.padding)
        return tokens + self._output(attended + local[:, :, 0])

    def first_token(self, tokens: Tensor, segments: Segments) -> tuple[Tensor, Callable[[], Tensor]]:
        """Update the first token alone: [B, W] in float32, and its attention [B, N] averaged over heads."""
        x = self.norm(tokens) * segments.real
        landmark_queries, landmark_keys, inverse = self._landmarks(x, segments)
        query_weight, key_weight, value_weight = self.attn.to_qkv.weight.chunk(3)
        query = split_heads(F.linear(x[:, :1].float(), query_weight), self.heads)
        over_landmarks = inverse.after(attention_weights(query, landmark_keys, segments.among_landmarks))
        keys = split_heads(linear(x, key_weight), self.heads)
        over_tokens = attention_weights(landmark_queries.to(x.dtype), keys, segments.attended)
        weights = pool(over_landmarks, over_tokens)[:, :, 0]
        # At the first token the convolution is just more weight on the tokens that follow it.
        taps = self.attn.res_conv.weight.flatten(1)[:, self.attn.res_conv.padding[0] :]
        pooled = pool(weights + F.pad(taps, (0, x.shape[1] - taps.shape[1])), x)
        attended = torch.einsum("bhw,hdw->bhd", pooled, value_weight.unflatten(0, (self.heads, -1)))
        return tokens[:, 0].float() + self._output(attended.flatten(1)), lambda: weights.mean(1)

    def _landmarks(self, x: Tensor, segments: Segments) -> tuple[Tensor, Tensor, PseudoInverse]:
        """Landmark queries and keys (projections of means), and the pseudo-inverse of their attention."""
        projected = F.linear(segments.means(x), self.attn.to_qkv.weight[: 2 * x.shape[-1]])
        queries, keys = split_heads(projected, 2 * self.heads).chunk(2, dim=1)
        attention = attention_weights(queries, keys, segments.among_landmarks)
        return queries, keys, PseudoInverse(attention, segments.counts, self.attn.pinv_iterations)

    def _output(self, attended: Tensor) -> Tensor:
        projection = self.attn.to_out[0]
        output: Tensor = self.dropout(linear(attended, projection.weight, projection.bias))
        return output
