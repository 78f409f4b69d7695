"""ACMIL (Zhang et al. 2024): attention-challenging MIL."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from milbench.aggregators.bags import Bags
from milbench.aggregators.interface import Aggregator, Count, Options, Output, Rate, SearchSpace, Size
from milbench.aggregators.layers.embedding import ReluProjection
from milbench.aggregators.layers.pooling import AttentionScores, hide_padding, pool
from milbench.aggregators.registry import register
from milbench.aggregators.tasks import Task


class ACMILOptions(Options):
    width: Size | None = None
    """Width of the patch tokens. Unset: 512, or 256 for features narrower than 1,024."""
    attention_width: Size = 128
    """Hidden width of the attention network."""
    branches: Size = 5
    """Attention branches."""
    top_patches: Count = 10
    """How many of a branch's highest scores may be masked in training."""
    mask_rate: Rate = 0.6
    """The share of those that is masked."""


@dataclass(kw_only=True)
class ACMILOutput(Output):
    branch_attention: Tensor
    branch_tokens: Tensor


@register("acmil")
class ACMIL(Aggregator):
    """Several attention branches, pushed apart, with their top patches masked at random.

    loss = slide loss + mean branch loss + mean pairwise cosine similarity of the branches' attention.
    """

    options_type = ACMILOptions
    search_space: ClassVar[SearchSpace] = {
        "width": [256, 512, 768],
        "branches": [2, 5, 8],
        "top_patches": [5, 10, 20],
        "mask_rate": {"low": 0.0, "high": 0.8},
    }
    capturable = True

    def __init__(self, dim: int, task: Task, options: ACMILOptions) -> None:
        super().__init__(dim, task, options)
        self.options = options
        width = options.width or (512 if dim >= 1024 else 256)
        self.project = ReluProjection(dim, width, bias=False)
        self.scores = AttentionScores(width, options.attention_width, options.branches, gated=True)
        self.branch_classifier = nn.Linear(width, options.branches * task.outputs)
        self.classifier = nn.Linear(width, task.outputs)

    def forward(self, bags: Bags) -> ACMILOutput:
        tokens = self.project(bags.features)
        scores = hide_padding(self.scores(tokens), bags.mask)
        if self.training:
            scores = scores.masked_fill(self._challenge(scores.detach(), bags), -torch.inf)
        attention = scores.softmax(-1)
        pooled = pool(attention, tokens)
        return ACMILOutput(
            logits=self.classifier(pooled.mean(1)),
            attention=lambda: attention.mean(1, keepdim=True),
            branch_attention=attention,
            branch_tokens=pooled,
        )

    def losses(self, output: ACMILOutput, targets: Tensor) -> dict[str, Tensor]:
        branches = self.options.branches
        weight = self.branch_classifier.weight.view(branches, self.task.outputs, -1)
        bias = self.branch_classifier.bias.view(branches, -1)
        branch_logits = (output.branch_tokens[:, :, None] * weight).sum(-1) + bias
        directions = F.normalize(output.branch_attention, dim=-1)
        pairs = max(branches * (branches - 1) // 2, 1)
        return {
            "bag": self.task.loss(output.logits, targets),
            "branches": self.task.loss(branch_logits, targets[:, None]).mean(1),
            "similarity": (directions @ directions.mT).triu(1).sum((1, 2)) / pairs,
        }

    def _challenge(self, scores: Tensor, bags: Bags) -> Tensor:
        """True at a random ⌊mask_rate · k⌋ of each branch's top k = min(top_patches, N) patches."""
        top = scores.topk(min(self.options.top_patches, bags.capacity)).indices
        count = bags.lengths.clamp(max=self.options.top_patches)[:, None, None]
        beyond_bag = torch.arange(top.shape[-1], device=top.device) >= count
        lots = torch.rand(top.shape, device=top.device) + 2 * beyond_bag
        drawn = lots.argsort(-1).argsort(-1) < (count.double() * self.options.mask_rate).long()
        return torch.zeros_like(scores, dtype=torch.bool).scatter_(-1, top, drawn)
