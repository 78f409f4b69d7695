"""The study file."""

from milbench.study.sections import Data, External, Features, Splitting, Training
from milbench.study.study import Study, describe

__all__ = ["Data", "External", "Features", "Splitting", "Study", "Training", "describe"]
