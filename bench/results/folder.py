"""The layout of a results folder. Every write is atomic, and no finished run is ever removed."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from milbench.errors import InputError
from milbench.reports.spreadsheet import to_csv

FORMAT_VERSION = 1
_RUN_FILES = ("run.json", "split.csv", "curve.csv", "predictions.parquet", "weights.safetensors")


@dataclass(frozen=True)
class RunId:
    aggregator: str
    backbone: str
    magnification: str
    fold: int
    seed: int
    digest: str
    """A hash of the above, the options and the data."""

    def __str__(self) -> str:
        return f"{self.aggregator}, {self.backbone} at {self.magnification}, fold {self.fold}, seed {self.seed}"

    @property
    def folder_name(self) -> str:
        names = (
            re.sub(r"[^A-Za-z0-9-]+", "-", name)[:40] for name in (self.aggregator, self.backbone, self.magnification)
        )
        return f"{'_'.join(names)}_fold{self.fold}_seed{self.seed}_{self.digest[:16]}"


@dataclass(frozen=True)
class RunOutput:
    record: dict[str, Any]
    split: pd.DataFrame
    predictions: pd.DataFrame
    curve: pd.DataFrame
    save_weights: Callable[[Path], None]


@dataclass(frozen=True)
class Manifest:
    """The study that last ran here."""

    runs: list[RunId]
    precision: str
    """What `auto` meant when the folder was started."""
    threads: int
    notes: list[str]


class ResultsFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cache = path / "cache"
        self._manifest = path / "grid.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another milbench run is using {self.path}. Wait for it, or use another folder."
            ) from None
        with lock:
            yield

    @property
    def has_manifest(self) -> bool:
        return self._manifest.exists()

    def read_manifest(self) -> Manifest:
        if not self.has_manifest:
            raise InputError(f"{self.path} holds no milbench results. Name the folder given to `milbench run --out`.")
        stored = _read_json(self._manifest)
        return Manifest(
            [RunId(**run) for run in stored["runs"]], stored["precision"], stored["threads"], stored["notes"]
        )

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomically(self._manifest, _to_json(asdict(manifest)))

    def run_path(self, run: RunId) -> Path:
        return self.path / "runs" / run.folder_name

    def is_finished(self, run: RunId) -> bool:
        return all((self.run_path(run) / name).is_file() for name in _RUN_FILES)

    def write_run(self, run: RunId, output: RunOutput) -> None:
        final = self.run_path(run)
        draft = final.with_name(f".{final.name}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        (draft / "run.json").write_bytes(_to_json(asdict(run) | output.record).encode())
        (draft / "split.csv").write_bytes(to_csv(output.split).encode())
        (draft / "curve.csv").write_bytes(to_csv(output.curve).encode())
        output.predictions.to_parquet(draft / "predictions.parquet", index=False)
        output.save_weights(draft / "weights.safetensors")
        for name in _RUN_FILES:
            _flush(draft / name)
        # Only a folder that has lost one of its files can be here.
        shutil.rmtree(final, ignore_errors=True)
        draft.rename(final)
        self._failure_path(run).unlink(missing_ok=True)

    def read_record(self, run: RunId) -> dict[str, Any]:
        return _read_json(self.run_path(run) / "run.json")

    def read_predictions(self, run: RunId) -> pd.DataFrame:
        path = self.run_path(run) / "predictions.parquet"
        try:
            return pd.read_parquet(path)
        except (OSError, ValueError):
            raise InputError(f"{path} is damaged. Delete it, and run the study again to repeat that run.") from None

    def write_failure(self, run: RunId, cause: str, traceback: str) -> None:
        write_atomically(self._failure_path(run), _to_json(asdict(run) | {"cause": cause, "traceback": traceback}))

    def read_failure(self, run: RunId) -> str | None:
        path = self._failure_path(run)
        return str(_read_json(path)["cause"]) if path.exists() else None

    def _failure_path(self, run: RunId) -> Path:
        return self.path / "failures" / f"{run.folder_name}.json"


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        draft.write_bytes(text.encode())
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    """Without this, a power cut could leave the new name on an empty file."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _to_json(content: dict[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION} | content, indent=1) + "\n"


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged or is not milbench's. Move it away and run the study again.") from None
    if newer:
        raise InputError(f"{path} was written by a newer milbench. Upgrade milbench to open it.")
    return content
