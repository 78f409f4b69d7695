"""Each aggregator's equations, written directly with torch.nn for one unpadded bag.

They are the oracles for the fast forms and the baselines of the benchmarks. Parameter names are the
authors', so `from_published` reads their state dicts. They share no code with the product.
"""

from functools import partial

from plain.common import Result, Supervision
from plain.pooling import ACMIL, CLAM, DSMIL, Floor
from plain.queries import DQMIL, QLabelMIL
from plain.sequences import MambaMIL, TransMIL

MODELS = {
    "abmil": partial(CLAM, clustering=False),
    "acmil": ACMIL,
    "clam-mb": partial(CLAM, multi_branch=True),
    "clam-sb": CLAM,
    "dq-mil": partial(DQMIL, distillation=None),
    "dq-mil-sd": DQMIL,
    "dsmil": DSMIL,
    "mambamil": MambaMIL,
    "max": partial(Floor, use_max=True),
    "mean": partial(Floor, use_max=False),
    "mil-cross-attention": partial(DQMIL, only="mil"),
    "perceiver": partial(DQMIL, only="latent"),
    "qlabelmil": QLabelMIL,
    "qlabelmil-gcn": partial(QLabelMIL, gcn=True),
    "transmil": TransMIL,
}

__all__ = ["MODELS", "Result", "Supervision"]
