"""A benchmarking harness for multiple-instance learning aggregators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from milbench.errors import InputError as InputError
    from milbench.grid.checking import check as check
    from milbench.grid.execution import run as run
    from milbench.inference.extraction import extract as extract
    from milbench.inference.heatmaps import heatmap as heatmap
    from milbench.inference.prediction import predict as predict
    from milbench.profiling.profile import profile as profile
    from milbench.results.questions import compare as compare
    from milbench.results.questions import delong as delong
    from milbench.results.questions import leaderboard as leaderboard
    from milbench.results.questions import rank as rank
    from milbench.results.questions import verdict as verdict
    from milbench.results.report import Results as Results
    from milbench.results.report import report as report
    from milbench.results.status import status as status
    from milbench.study import Study as Study

# Imported on first use, so that `milbench --help` and the reports do not wait for torch.
_HOMES = {
    "InputError": "errors",
    "Results": "results.report",
    "Study": "study",
    "check": "grid.checking",
    "compare": "results.questions",
    "delong": "results.questions",
    "extract": "inference.extraction",
    "heatmap": "inference.heatmaps",
    "leaderboard": "results.questions",
    "predict": "inference.prediction",
    "profile": "profiling.profile",
    "status": "results.status",
    "rank": "results.questions",
    "verdict": "results.questions",
    "report": "results.report",
    "run": "grid.execution",
}
__all__ = [
    "InputError",
    "Results",
    "Study",
    "check",
    "compare",
    "delong",
    "extract",
    "heatmap",
    "leaderboard",
    "predict",
    "profile",
    "rank",
    "report",
    "run",
    "status",
    "verdict",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("milbench")
    if name == "aggregators":
        return import_module("milbench.aggregators")
    if name in _HOMES:
        return getattr(import_module(f"milbench.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'milbench' has no attribute {name!r}")
