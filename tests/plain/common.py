from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F


@dataclass
class Result:
    logits: torch.Tensor
    attention: torch.Tensor | None
    loss: torch.Tensor
    probabilities: torch.Tensor | None = None


@dataclass
class Supervision:
    """One bag's 0/1 targets, [C], and the loss that goes with them."""

    targets: torch.Tensor
    multilabel: bool

    def loss(self, logits):
        if self.multilabel:
            return F.binary_cross_entropy_with_logits(logits, self.targets)
        return F.cross_entropy(logits, self.targets.argmax())

    def probabilities(self, logits):
        return logits.sigmoid() if self.multilabel else logits.softmax(-1)

    def probability_loss(self, probabilities):
        if self.multilabel:
            return F.binary_cross_entropy(probabilities, self.targets)
        return -probabilities[self.targets.argmax()].log()

    def distributions(self, logits):
        """One row per distribution: C Bernoullis, or one categorical."""
        return torch.stack([logits, -logits], 1).sigmoid() if self.multilabel else logits.softmax(-1)[None]


def named(**modules):
    return nn.ModuleDict(modules)
