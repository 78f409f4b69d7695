"""The layout of a results folder. Every write is atomic, and no finished run is ever removed."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import xxhash
from filelock import FileLock, Timeout

from milbench.errors import InputError
from milbench.reports.render import wording
from milbench.reports.render.spreadsheet import write_csv

FORMAT_VERSION = 1
REPORT_FOLDER = "report"
PAGE = "report.html"
WRITTEN = ".written"
"""Marks a report folder as milbench's, and lists the files in it that are."""
_RUN_FILES = ("run.json", "split.csv", "curve.parquet", "predictions.parquet", "weights.safetensors")


class UnwritableError(InputError):
    """A full disk or the like. It stops the command, since every other run would meet it too."""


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
        return wording.run(asdict(self))

    @cached_property
    def folder_name(self) -> str:
        names = map(file_safe, (self.aggregator, self.backbone, self.magnification))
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
    tables: Sequence[dict[str, Any]] = ()
    """The label tables: path (relative to the folder), slide and patient. Subgroups are read from them when asked
    for, so that results hold no copy of clinical columns."""


class ResultsFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cache = path / "cache"
        self._manifest = path / "grid.json"

    @contextmanager
    def locked(self, say: Callable[[str], None] = lambda message: None) -> Iterator[None]:
        """For the files that all runs share. Another command holds it only while it plans or reports."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            held = lock.acquire(timeout=2)
        except Timeout:
            say(f"Waiting for another command, which is reading features or writing the report in {self.path}.")
            held = lock.acquire()
        with held:
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnwritableError(
                f"{self.path} cannot be written to: {error}. Make room and repeat the command, which goes on from "
                "where it stopped, or choose another folder."
            ) from None

    def names_in(self, subfolder: str) -> set[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return set(os.listdir(self.path / subfolder))  # noqa: PTH208 (polled, for thousands of runs)
        return set()

    @property
    def has_page(self) -> bool:
        return (self.path / REPORT_FOLDER / PAGE).exists()

    @property
    def has_manifest(self) -> bool:
        return self._manifest.exists()

    def refuse_foreign_files(self) -> None:
        """A folder that milbench has not used may hold the user's own files under the names that it writes."""
        refuse_foreign_report(self.path / REPORT_FOLDER)
        if not self.has_manifest:
            _refuse_existing(self.path, ["cohort.parquet", "splits.csv", "left_out.csv"])

    def read_manifest(self) -> Manifest:
        if not self.has_manifest:
            raise InputError(f"{self.path} holds no milbench results. Name the folder given to `milbench run --out`.")
        stored = read_json(self._manifest)
        del stored["format_version"]
        stored["runs"] = [RunId(**run) for run in stored["runs"]]
        return Manifest(**stored)

    def write_manifest(self, manifest: Manifest, cohort: pd.DataFrame) -> None:
        write_json(self._manifest, asdict(manifest))
        with atomic_file(self.path / "cohort.parquet") as file:
            cohort.to_parquet(file, index=False)

    def read_cohort(self) -> pd.DataFrame:
        return _read_parquet([self.path / "cohort.parquet"])[0]

    def run_path(self, run: RunId) -> Path:
        return self.path / "runs" / run.folder_name

    def is_finished(self, run: RunId) -> bool:
        return self.names_in(f"runs/{run.folder_name}").issuperset(_RUN_FILES)

    def write_run(self, run: RunId, output: RunOutput) -> None:
        final = self.run_path(run)
        # The caller has claimed the run, so no other process writes this draft.
        draft = final.with_name(f".{final.name}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write_json(draft / "run.json", asdict(run) | output.record)
        with (draft / "split.csv").open("wb") as file:
            write_csv(output.split, file)
        output.curve.to_parquet(draft / "curve.parquet", index=False)
        output.predictions.to_parquet(draft / "predictions.parquet", index=False)
        output.save_weights(draft / "weights.safetensors")
        for name in _RUN_FILES:
            _flush(draft / name)
        # Only a folder that has lost one of its files can be here.
        shutil.rmtree(final, ignore_errors=True)
        draft.rename(final)
        self._failure_path(run).unlink(missing_ok=True)

    def read_record(self, run: RunId) -> dict[str, Any]:
        return read_json(self.run_path(run) / "run.json")

    def read_predictions(self, runs: Sequence[RunId]) -> tuple[pd.DataFrame, list[int]]:
        return _read_parquet([self.run_path(run) / "predictions.parquet" for run in runs])

    def read_curves(self, runs: Sequence[RunId]) -> tuple[pd.DataFrame, list[int]]:
        return _read_parquet([self.run_path(run) / "curve.parquet" for run in runs])

    def write_failure(self, run: RunId, cause: str, traceback: str) -> None:
        write_json(self._failure_path(run), asdict(run) | {"cause": cause, "traceback": traceback})

    def read_failure(self, run: RunId) -> str | None:
        path = self._failure_path(run)
        with suppress(FileNotFoundError):
            return str(read_json(path)["cause"])
        return None

    def failure_stamp(self, run: RunId) -> int | None:
        """Tells one failure of a run from the next."""
        with suppress(FileNotFoundError):
            return self._failure_path(run).stat().st_mtime_ns
        return None

    def write_speed(self, key: str, measures: dict[str, Any]) -> None:
        write_json(self.path / "speed" / f"{key}.json", measures)

    def read_speed(self, key: str) -> dict[str, Any]:
        path = self.path / "speed" / f"{key}.json"
        return read_json(path) if path.exists() else {}

    def _failure_path(self, run: RunId) -> Path:
        return self.path / "failures" / f"{run.folder_name}.json"


def speed_key(record: dict[str, Any]) -> str:
    """The same for runs that differ only in their seed or fold, and so are equally fast."""
    shared = [record.get(key) for key in ("model", "train", "code", "features_digest")]
    digest = xxhash.xxh3_64_hexdigest(json.dumps([shared, record["environment"]["hardware"]], sort_keys=True).encode())
    return f"{file_safe(record['model']['aggregator'])}_{digest}"


def refuse_foreign_report(folder: Path) -> None:
    if not (folder / WRITTEN).exists():
        tables = ["predictions", "leaderboard", "overall", "comparisons", "subgroups", "runs", "tuning", "localisation"]
        _refuse_existing(folder, [PAGE, "methods.txt", "tables", "figures", *(f"{name}.csv" for name in tables)])


def _refuse_existing(folder: Path, names: Sequence[str]) -> None:
    for path in (folder / name for name in names):
        if path.exists():
            raise InputError(
                f"{path} was not written by milbench and would be replaced. Move it, or use another --out."
            )


def file_safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9-]+", "-", name)[:40]


@contextmanager
def atomic_file(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """The file appears whole, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with draft.open("wb") as file:
            yield file
        if durable:
            _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    """Without this, a power cut could leave the new name on an empty file."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _read_parquet(paths: Sequence[Path]) -> tuple[pd.DataFrame, list[int]]:
    """The files' rows one after another, with categorical text, and how many each file gave."""
    tables = []
    for path in paths:
        try:
            table = pyarrow.parquet.ParquetFile(path).read(use_threads=False).replace_schema_metadata()
        except (OSError, ValueError):
            raise InputError(f"{path} is damaged. Delete it, and run the study again to restore it.") from None
        columns = [each.dictionary_encode() if "string" in str(each.type) else each for each in table.columns]
        tables.append(pa.table(columns, table.column_names))
    stacked = pa.concat_tables(tables, promote_options="permissive").to_pandas() if tables else pd.DataFrame()
    return stacked, [len(table) for table in tables]


def write_json(path: Path, content: dict[str, Any], *, durable: bool = True) -> None:
    with atomic_file(path, durable=durable) as file:
        file.write(json.dumps({"format_version": FORMAT_VERSION} | content, indent=1).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged or is not milbench's. Move it away and run the study again.") from None
    if newer:
        raise InputError(f"{path} was written by a newer milbench. Upgrade milbench to open it.")
    return content
