"""The built-in aggregators. Importing this package registers them."""

from milbench.aggregators.models import (
    abmil,
    acmil,
    clam,
    dq_mil,
    dsmil,
    floors,
    mambamil,
    qlabelmil,
    qlabelmil_gcn,
    transmil,
)

__all__ = ["abmil", "acmil", "clam", "dq_mil", "dsmil", "floors", "mambamil", "qlabelmil", "qlabelmil_gcn", "transmil"]
