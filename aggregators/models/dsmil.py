"""DSMIL (Li et al. 2021): dual-stream MIL."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from milbench.aggregators.bags import Bags
from milbench.aggregators.interface import Aggregator, Options, Output, SearchSpace, Size
from milbench.aggregators.layers.basic import Linear
from milbench.aggregators.layers.pooling import hide_padding, masked_softmax, pool, similarity
from milbench.aggregators.layers.rows import take_rows
from milbench.aggregators.registry import register
from milbench.aggregators.tasks import Task


class DSMILOptions(Options):
    query_width: Size = 128
    """Width of the patch queries."""


@dataclass(kw_only=True)
class DSMILOutput(Output):
    max_instance_logits: Tensor


@register("dsmil")
class DSMIL(Aggregator):
    """Each class attends from its highest-scoring patch to all the others.

    a_c = softmax(q_top(c) · q / √d), logits = W [Σ a_1 x, ..., Σ a_C x].
    """

    options_type = DSMILOptions
    search_space: ClassVar[SearchSpace] = {"query_width": [64, 128, 256]}
    capturable = True

    def __init__(self, dim: int, task: Task, options: DSMILOptions) -> None:
        super().__init__(dim, task, options)
        width = options.query_width
        self.instance_classifier = Linear(dim, task.outputs)
        self.query = nn.Sequential(Linear(dim, width), nn.ReLU(), Linear(width, width), nn.Tanh())
        self.classifier = nn.Linear(task.outputs * dim, task.outputs)

    def forward(self, bags: Bags) -> DSMILOutput:
        # Only the top patches have a gradient, so they are found without one and then scored again.
        with torch.no_grad():
            top = hide_padding(self.instance_classifier(bags.features).mT, bags.mask).argmax(-1)
        top_logits = self.instance_classifier(take_rows(bags.features, top).float()).diagonal(dim1=1, dim2=2)
        queries = self.query(bags.features)
        scores = similarity(take_rows(queries, top), queries).float() * queries.shape[-1] ** -0.5
        attention = masked_softmax(scores, bags.mask)
        logits = self.classifier(pool(attention, bags.features).flatten(1))
        return DSMILOutput(logits=logits, attention=lambda: attention, max_instance_logits=top_logits)

    def losses(self, output: DSMILOutput, targets: Tensor) -> dict[str, Tensor]:
        return {
            "bag": self.task.loss(output.logits, targets) / 2,
            "instance": self.task.loss(output.max_instance_logits, targets) / 2,
        }
