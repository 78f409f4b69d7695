"""The feature store: a folder of bags, read once and packed into one memory-mapped matrix."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from milbench.datasets.bag_files import find_bags, read_bag
from milbench.datasets.errors import DataError, refuse_any

Tracker = Callable[[Sequence[Path]], Iterable[Path]]
"""Wraps the files being packed, to show progress."""

_LAYOUT = 1


@dataclass(frozen=True)
class Store:
    source: Path
    folder: Path
    dtype: str
    dim: int
    lengths: list[int]
    digests: list[str]
    """A hash of each bag's values."""
    coords_digests: list[str | None]

    @cached_property
    def rows(self) -> NDArray[np.floating]:
        """Every patch of every bag, [Σ N, D], read-only."""
        return np.memmap(self.folder / "features.bin", self.dtype, "r", shape=(sum(self.lengths), self.dim))


def open_store(source: Path, slides: Sequence[str], cache: Path, track: Tracker = iter) -> Store:
    """The store of `slides` from the folder `source`, packed again if any of their files has changed."""
    files = find_bags(source, slides)
    folder = cache / xxhash.xxh3_64_hexdigest(os.fsencode(source.resolve()))
    fingerprint = _fingerprint(files)
    try:
        index = json.loads((folder / "index.json").read_text())
        size = (folder / "features.bin").stat().st_size
    except (OSError, ValueError):
        index, size = {}, 0
    if index.get("fingerprint") != fingerprint or index.get("bytes") != size:
        shutil.rmtree(folder, ignore_errors=True)
        try:
            folder.mkdir(parents=True)
            contents = _pack(files, folder / "features.bin", track)
            # The index is written last, so an interrupted store is never taken for a whole one.
            index = {"fingerprint": fingerprint, "bytes": (folder / "features.bin").stat().st_size, "store": contents}
            (folder / "index.json").write_text(json.dumps(index))
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    return Store(source, folder, **index["store"])


def check_aligned(stores: Sequence[Store], slides: Sequence[str]) -> None:
    """The sources of a meta-embedding must hold the same patches in the same order."""
    problems = []
    for row, slide in enumerate(slides):
        lengths = [store.lengths[row] for store in stores]
        if len(set(lengths)) > 1 or len({store.coords_digests[row] for store in stores} - {None}) > 1:
            cause = f"patch counts ({lengths})" if len(set(lengths)) > 1 else "coordinates"
            problems.append(
                f"Slide {slide!r} has different {cause} in {' and '.join(str(store.source) for store in stores)}. "
                "Extract all the sources of a meta-embedding from the same patches."
            )
    refuse_any(problems)


def _fingerprint(files: Sequence[Path]) -> str:
    stamps: list[Any] = [_LAYOUT]
    for path in files:
        try:
            stat = path.stat()
        except OSError as error:
            raise DataError(f"{path} cannot be read: {error.strerror}. Restore the file.") from None
        # ctime also notices a copy that preserves the modification time.
        stamps.append([str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    return xxhash.xxh3_128_hexdigest(json.dumps(stamps).encode())


def _pack(files: Sequence[Path], target: Path, track: Tracker, dtype: str | None = None) -> dict[str, Any]:
    """Write the bags one after another, in float16 only if all of them are."""
    shapes, digests, coords_digests, problems = {}, [], [], []
    with target.open("wb") as packed:
        for path in track(files):
            try:
                bag = read_bag(path)
            except DataError as error:
                problems.append(str(error))
                continue
            dtype = dtype or bag.features.dtype.name
            if not np.can_cast(bag.features.dtype, dtype):
                packed.close()
                return _pack(files, target, track, "float32")
            values = bag.features.astype(dtype, copy=False).data
            packed.write(values)
            shapes[path] = bag.features.shape
            digests.append(xxhash.xxh3_128_hexdigest(values))
            coords_digests.append(None if bag.coords is None else xxhash.xxh3_64_hexdigest(bag.coords.data))
        packed.flush()
        os.fsync(packed.fileno())
    dim = mode(shape[1] for shape in shapes.values()) if shapes else 0
    problems += [
        f"{path} has {shape[1]} features per patch, and most files have {dim}. Use one encoder per folder."
        for path, shape in shapes.items()
        if shape[1] != dim
    ]
    refuse_any(problems)
    lengths = [shapes[path][0] for path in files]
    return {"dtype": dtype, "dim": dim, "lengths": lengths, "digests": digests, "coords_digests": coords_digests}
