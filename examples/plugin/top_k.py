"""A user's aggregator: an nn.Module over one bag."""

from torch import nn

from milbench.aggregators import register


@register("top-k")
class TopK(nn.Module):
    """Averages each class's k highest patch logits."""

    order_invariant = True
    search_space = {"k": [1, 4, 16, 64], "dropout": {"low": 0.0, "high": 0.5}}

    def __init__(self, dim, outputs, width=256, k=8, dropout=0.25):
        super().__init__()
        self.k = k
        self.patches = nn.Sequential(nn.Linear(dim, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, outputs))

    def forward(self, bag):  # [N, dim]
        logits = self.patches(bag).T  # [outputs, N]
        return logits.topk(min(self.k, len(bag))).values.mean(1), logits.softmax(1)
