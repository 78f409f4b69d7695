"""CLAM (Lu et al. 2021): attention pooling with an instance-level clustering loss."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from milbench.aggregators.bags import Bags
from milbench.aggregators.interface import Aggregator, Output, SearchSpace, Share, Size
from milbench.aggregators.layers.embedding import ReluProjection
from milbench.aggregators.layers.pooling import AttentionScores, hide_padding, masked_softmax, pool
from milbench.aggregators.layers.rows import take_rows
from milbench.aggregators.models.abmil import ABMIL, ABMILOptions
from milbench.aggregators.registry import register
from milbench.aggregators.tasks import Task


class CLAMOptions(ABMILOptions):
    bag_weight: Share = 0.7
    """Weight of the bag loss; the instance loss gets the rest."""
    instances: Size = 8
    """Patches taken from each end of the attention ranking, at most half of the bag."""
    subtyping: bool | None = None
    """An absent class's top patches are its negatives. Unset: on, except for binary tasks."""
    instance_loss: Literal["cross-entropy", "svm"] = "cross-entropy"
    """svm is the paper's smooth top-1 loss."""


@dataclass(kw_only=True)
class CLAMOutput(Output):
    tokens: Tensor
    scores: Tensor
    bags: Bags


@register("clam-sb")
class CLAM(Aggregator):
    """Attention pooling with instance clustering; one attention branch.

    A present class learns to tell its k most attended patches (positives) from its k least attended.
    """

    options_type = CLAMOptions
    search_space: ClassVar[SearchSpace] = {
        **ABMIL.search_space,
        "bag_weight": {"low": 0.5, "high": 0.95},
        "instances": [4, 8, 16, 32],
    }
    capturable = True
    branch_per_class: ClassVar[bool] = False

    def __init__(self, dim: int, task: Task, options: CLAMOptions) -> None:
        super().__init__(dim, task, options)
        self.options = options
        self.subtyping = not task.has_background_class if options.subtyping is None else options.subtyping
        self.project = ReluProjection(dim, options.width, options.dropout)
        rows = task.outputs if self.branch_per_class else 1
        self.scores = AttentionScores(
            options.width, options.attention_width, rows, gated=options.gated, dropout=options.dropout
        )
        self.classifier = nn.Linear(options.width, task.outputs)
        self.instance_classifier = nn.Linear(options.width, 2 * task.outputs)

    def forward(self, bags: Bags) -> CLAMOutput:
        tokens = self.project(bags.features)
        scores = self.scores(tokens)
        attention = masked_softmax(scores, bags.mask)
        logits = (pool(attention, tokens) * self.classifier.weight).sum(-1) + self.classifier.bias
        return CLAMOutput(logits=logits, attention=lambda: attention, tokens=tokens, scores=scores, bags=bags)

    def losses(self, output: CLAMOutput, targets: Tensor) -> dict[str, Tensor]:
        margins, chosen = self._ranked_margins(output)
        if self.options.instance_loss == "svm":
            as_positive, as_negative = F.softplus(1 - margins), F.softplus(1 + margins)
        else:
            as_positive, as_negative = F.softplus(-margins), F.softplus(margins)
        per_patch = (as_positive[:, :, 0] + as_negative[:, :, 1]) * (targets == 1)[..., None] / 2
        if self.subtyping:
            per_patch = (per_patch + as_negative[:, :, 0] * (targets == 0)[..., None]) / self.task.outputs
        instance = (per_patch.sum(1) * chosen).sum(-1) / chosen.sum(-1).clamp(min=1)
        return {
            "bag": self.options.bag_weight * self.task.loss(output.logits, targets),
            "instance": (1 - self.options.bag_weight) * instance,
        }

    def _ranked_margins(self, output: CLAMOutput) -> tuple[Tensor, Tensor]:
        """Positive minus negative logit, [B, C, (top, bottom), k], and which ranks [B, k] the bag can fill."""
        bags, scores = output.bags, output.scores.detach()
        count = min(self.options.instances, bags.capacity)
        ends = torch.stack([scores, -scores], dim=2)
        index = hide_padding(ends.flatten(1, 2), bags.mask).topk(count).indices
        ranked = take_rows(output.tokens, index.view(len(index), scores.shape[1], -1)).float()
        weight, bias = self.instance_classifier.weight, self.instance_classifier.bias
        margins = (ranked * (weight[1::2] - weight[::2])[:, None]).sum(-1) + (bias[1::2] - bias[::2])[:, None]
        chosen = torch.arange(count, device=index.device) < (bags.lengths // 2)[:, None]
        return margins.unflatten(-1, (2, count)), chosen


@register("clam-mb")
class MultiBranchCLAM(CLAM):
    """CLAM with one attention branch and one classifier per class."""

    branch_per_class = True
