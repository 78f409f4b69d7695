"""`milbench check`: the audit that every run starts with, and what the grid would cost."""

from os import PathLike

import torch

from milbench.audit.estimate import estimate
from milbench.audit.inputs import read_inputs
from milbench.audit.summary import list_left_out, summarise
from milbench.grid.progress import Display
from milbench.study import Study
from milbench.training.device import choose_device, native_precision


def check(study: Study | str | PathLike[str], *, device: str | None = None) -> str:
    """Describe a study's data and estimate its cost, or raise InputError with all its problems. Nothing is written."""
    study, chosen = study if isinstance(study, Study) else Study.load(study), choose_device(device)
    with Display(quiet=False).live() as display:
        inputs = read_inputs(study, None, display.track_slides)
    entries = [entry.settled(native_precision(chosen), torch.get_num_threads()) for entry in inputs.entries]
    blocks = summarise(inputs), list_left_out(inputs), estimate(inputs, entries, len(study.grid.seeds), chosen)
    return "\n".join(filter(None, [*blocks, "No problems were found."]))
