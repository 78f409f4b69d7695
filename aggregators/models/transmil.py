"""TransMIL (Shao et al. 2021)."""

import math
from typing import ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from milbench.aggregators.bags import Bags
from milbench.aggregators.interface import Aggregator, Count, Options, Output, Rate, SearchSpace, Size
from milbench.aggregators.layers.basic import depthwise_conv
from milbench.aggregators.layers.embedding import ReluProjection
from milbench.aggregators.layers.nystrom import NystromLayer, Segments
from milbench.aggregators.layers.rows import Permutation, take_rows
from milbench.aggregators.registry import register
from milbench.aggregators.tasks import Task


class TransMILOptions(Options):
    width: Size = 512
    """Width of the tokens."""
    heads: Size = 8
    """Attention heads; they divide the width."""
    landmarks: Size = 256
    """Landmarks of the Nyström approximation."""
    iterations: Count = 6
    """Steps of the pseudo-inverse."""
    residual_kernel: Size = 33
    """Length of the convolution over the values; odd."""
    dropout: Rate = 0.1
    """After each attention layer."""

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width = {self.width} must be a multiple of heads = {self.heads}")
        if self.residual_kernel % 2 == 0:
            raise ValueError(f"residual_kernel = {self.residual_kernel} must be odd")
        return self


class PPEG(nn.Module):
    """The s × s grid plus its depthwise 7×7, 5×5 and 3×3 convolutions, applied as one 7×7 kernel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv7, self.conv5, self.conv3 = (nn.Conv2d(width, width, size, groups=width) for size in (7, 5, 3))

    def forward(self, tokens: Tensor, sides: Tensor) -> Tensor:
        """tokens is [B, S², W]; each bag's own grid, of side sides[b] ≤ S, goes in the top left corner."""
        largest = math.isqrt(tokens.shape[1])
        inside = torch.arange(largest, device=sides.device) < sides[:, None]
        cells = (inside[:, :, None] & inside[:, None]).flatten(1)
        placement = Permutation((~cells).int())
        grid = placement.undo(tokens) * cells[..., None].to(tokens.dtype)
        kernel = self.conv7.weight + F.pad(self.conv5.weight, [1] * 4) + F.pad(self.conv3.weight, [2] * 4)
        bias = sum(conv.get_parameter("bias") for conv in (self.conv7, self.conv5, self.conv3))
        convolved = depthwise_conv(grid.unflatten(1, (largest, largest)), kernel, torch.as_tensor(bias), (3, 3))
        return tokens + placement.apply(convolved.flatten(1, 2))


@register("transmil")
class TransMIL(Aggregator):
    """A class token, two Nyström attention layers, and a convolutional position encoding between them.

    The first s² − N patches are repeated to fill a square of side s = ⌈√N⌉.
    """

    options_type = TransMILOptions
    search_space: ClassVar[SearchSpace] = {
        "width": [128, 256, 512],
        "landmarks": [64, 128, 256],
        "dropout": {"low": 0.0, "high": 0.5},
    }
    capturable = True
    order_invariant = False

    def __init__(self, dim: int, task: Task, options: TransMILOptions) -> None:
        super().__init__(dim, task, options)
        self.landmarks = options.landmarks
        self.project = ReluProjection(dim, options.width)
        self.class_token = nn.Parameter(torch.randn(1, 1, options.width))
        sizes = options.width, options.heads, options.landmarks, options.iterations, options.residual_kernel
        self.first = NystromLayer(*sizes, options.dropout)
        self.ppeg = PPEG(options.width)
        self.second = NystromLayer(*sizes, options.dropout)
        self.norm = nn.LayerNorm(options.width)
        self.classifier = nn.Linear(options.width, task.outputs)

    def forward(self, bags: Bags) -> Output:
        cells = (math.isqrt(bags.capacity - 1) + 1) ** 2
        spare = 1 if 1 + cells < self.landmarks else -(1 + cells) % self.landmarks
        sides = bags.lengths.double().sqrt().ceil().long()
        source = torch.arange(cells, device=sides.device) % bags.lengths[:, None]
        patches = self.project(take_rows(bags.features, source))
        class_token = self.class_token.to(patches.dtype).expand(len(patches), -1, -1)
        tokens = torch.cat([class_token, patches, patches.new_zeros(len(patches), spare, patches.shape[2])], 1)
        segments = Segments(1 + sides**2, tokens.shape[1], self.landmarks, tokens.dtype)
        class_token, patches, rest = self.first(tokens, segments).split([1, cells, spare], dim=1)
        tokens = torch.cat([class_token, self.ppeg(patches, sides), rest], dim=1)
        slide, weights = self.second.first_token(tokens, segments)
        return Output(
            logits=self.classifier(self.norm(slide)), attention=lambda: _heatmap(weights()[:, 1:], sides, bags)
        )


def _heatmap(weights: Tensor, sides: Tensor, bags: Bags) -> Tensor:
    """Add repeated patches to their originals, clip at zero and renormalise."""
    repeat = torch.arange(bags.capacity, device=sides.device) + bags.lengths[:, None]
    repeated = weights.gather(1, repeat.clamp(max=weights.shape[1] - 1)) * (repeat < sides[:, None] ** 2)
    # The approximation can be negative on every patch of a tiny bag, which the floor turns into equal shares.
    clipped = (weights[:, : bags.capacity] + repeated).clamp(min=1e-30) * bags.mask
    return (clipped / clipped.sum(-1, keepdim=True))[:, None]
