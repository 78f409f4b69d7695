"""What a finished grid's attention adds to its results."""

from collections.abc import Callable

import torch

from milbench.audit.inputs import Inputs
from milbench.results.folder import ResultsFolder, RunId
from milbench.study import Study


def record_attention(
    study: Study,
    inputs: Inputs,
    runs: list[RunId],
    folder: ResultsFolder,
    device: torch.device,
    say: Callable[[str], None],
) -> None:
    """Called by `run` between training and the report, with the finished runs."""
