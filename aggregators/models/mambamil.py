"""MambaMIL (Yang et al. 2024)."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from milbench.aggregators.bags import Bags
from milbench.aggregators.interface import Aggregator, Options, Output, Rate, Size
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


@register("mambamil")
class MambaMIL(Aggregator):
    """State-space blocks that scan the patches in order and in strides, then attention pooling."""

    options_type = MambaMILOptions
    order_invariant = False

    def __init__(self, dim: int, task: Task, options: MambaMILOptions) -> None:
        super().__init__(dim, task, options)
        self.options = options
        self.project = Linear(dim, options.width)
        self.dropout = Dropout(options.dropout)
        sizes = options.width, options.expand, options.state, options.conv_kernel
        self.blocks = nn.ModuleList(
            MambaBlock(*sizes, two_branches=options.variant != "plain") for _ in range(options.layers)
        )
        self.norm = LayerNorm(options.width)
        self.scores = AttentionScores(options.width, options.attention_width, 1, gated=False)
        self.classifier = nn.Linear(options.width, task.outputs)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_normal_(module.weight)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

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
