"""The study file."""

from milbench.study.sections import Data, External, Features, Splitting, Training
from milbench.study.slurm import Slurm
from milbench.study.study import Study, describe
from milbench.study.tuning import Range, Tuning

__all__ = ["Data", "External", "Features", "Range", "Slurm", "Splitting", "Study", "Training", "Tuning", "describe"]
