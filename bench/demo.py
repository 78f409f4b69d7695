"""The demo's synthetic cohort and study file."""

import tempfile
from importlib.resources import files
from pathlib import Path

from milbench.datasets.synthetic import write_cohort
from milbench.errors import InputError, as_input_error
from milbench.results.folder import ResultsFolder

WARNING = "This cohort is synthetic. Its scores show how milbench works, not which aggregator is better."


def prepare_demo(out: Path) -> Path:
    """Write the cohort below `out`, unless an earlier demo has, and return its study file."""
    cohort = out / "synthetic-cohort"
    if not cohort.exists():
        if ResultsFolder(out).has_manifest:
            raise InputError(f"{out} holds the results of another study. Give the demo its own folder with --out.")
        with as_input_error(OSError, prefix=f"{out} cannot be written to. Choose another folder with --out: "):
            out.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=out) as scratch:
                draft = Path(scratch, cohort.name)
                write_cohort(draft)
                (draft / "study.toml").write_bytes(files("milbench").joinpath("demo.toml").read_bytes())
                draft.rename(cohort)
    return cohort / "study.toml"
