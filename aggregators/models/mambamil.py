"""MambaMIL (Yang et al. 2024)."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from milbench.aggregators.bags import Bags
from milbench.aggregators.interface import Aggregator, Options, Output, Rate, SearchSpace, Size
from milbench.aggregators.kernels import scan_kernel
from milbench.aggregators.layers.basic import LayerNorm, Linear
from milbench.aggregators.layers.dropout import Dropout
from milbench.aggregators.layers.mamba import MambaBlock
from milbench.aggregators.layers.pooling import AttentionScores, masked_softmax, pool
from milbench.aggregators.layers.rows import Permutation
from milbench.aggregators.registry import register
from milbench.aggregators.tasks import Task


class MambaMILOptions(Options):
    width: Size = 512
    """Width of the tokens."""
    layers: Size = 2
    """Mamba blocks."""
    variant: Literal["reordered", "bidirectional", "plain"] = "reordered"
    """The second branch reads in strides (SR-Mamba), reads backwards, or is left out."""
    rate: Size = 10
    """Stride of the reordering."""
    state: Size = 16
    """State size per channel."""
    expand: Size = 2
    """Channels of a block, as a multiple of the width."""
    conv_kernel: Size = 4
    """Length of the causal convolution."""
    attention_width: Size = 128
    """Hidden width of the attention pooling."""
    dropout: Rate = 0.25
    """On the projected patches."""
    scan: Literal["built-in", "mamba-ssm"] = Field("built-in", exclude_if=lambda scan: scan == "built-in")
    """mamba-ssm's kernel needs CUDA and the extra [mamba], and its runs do not repeat bit for bit."""


@register("mambamil")
class MambaMIL(Aggregator):
    """State-space blocks that scan the patches in order and in strides, then attention pooling."""

    options_type = MambaMILOptions
    search_space: ClassVar[SearchSpace] = {
        "width": [128, 256, 512],
        "layers": [1, 2],
        "rate": [5, 10, 20],
        "dropout": {"low": 0.0, "high": 0.5},
    }
    capturable = True
    order_invariant = False

    def __init__(self, dim: int, task: Task, options: MambaMILOptions) -> None:
        super().__init__(dim, task, options)
        self.options = options
        self.project = Linear(dim, options.width)
        self.dropout = Dropout(options.dropout)
        sizes = options.width, options.expand, options.state, options.conv_kernel
        self.blocks = nn.ModuleList(
            MambaBlock(*sizes, options.scan, two_branches=options.variant != "plain") for _ in range(options.layers)
        )
        self.norm = LayerNorm(options.width)
        self.scores = AttentionScores(options.width, options.attention_width, 1, gated=False)
        self.classifier = nn.Linear(options.width, task.outputs)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_normal_(module.weight)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def kernels(self, on: torch.device) -> dict[str, str]:
        return {"scan": scan_kernel(self.options.scan, on, training=True).removeprefix("scan_")}

    def forward(self, bags: Bags) -> Output:
        tokens = self.dropout(F.gelu(self.project(bags.features)))
        room = -bags.capacity % self.options.rate if self.options.variant == "reordered" else 0
        padded = Bags(F.pad(tokens, (0, 0, 0, room)), bags.lengths)
        tokens, order = padded.features, self._second_order(padded)
        for block in self.blocks:
            tokens = block(tokens, padded.mask, order)
        tokens = self.norm(tokens)
        attention = masked_softmax(self.scores(tokens), padded.mask)
        return Output(
            logits=self.classifier(pool(attention, tokens)[:, 0]), attention=lambda: attention[..., : bags.capacity]
        )

    def _second_order(self, bags: Bags) -> Permutation | None:
        """What is not part of a bag's sequence sorts last, where a causal scan never feels it."""
        if self.options.variant == "plain":
            return None
        positions = torch.arange(bags.capacity, device=bags.lengths.device)
        if self.options.variant == "bidirectional":
            return Permutation(torch.where(bags.mask, -positions, 1))
        rate = self.options.rate
        # The zeros that fill a bag to a multiple of the rate stay in the sequence.
        in_sequence: Tensor = positions // rate * rate < bags.lengths[:, None]
        return Permutation(torch.where(in_sequence, positions % rate, rate))
