"""Finding and reading one feature file per slide."""

import os
import pickle
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from milbench.datasets.errors import DataError, refuse_any
from milbench.datasets.identifiers import slide_name

MAX_PATCHES = 2_000_000
MAX_DIM = 65_536
_FEATURE_KEYS = ("features", "feats", "feat", "patch_embeddings")


@dataclass(frozen=True)
class Bag:
    features: NDArray[np.floating]
    """[N, D], contiguous and finite: float16 if it was stored so, else float32."""
    coords: NDArray[np.float64] | None


def find_bags(folder: Path, slides: Sequence[str]) -> list[Path]:
    """Each slide's file, anywhere below `folder`."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder. Check path under [[features]].")
    files: defaultdict[str, list[Path]] = defaultdict(list)
    for parent, _, names in os.walk(folder, followlinks=True):
        for path in (Path(parent, name) for name in names):
            if path.suffix.lower() in _READERS:
                files[slide_name(path.name).casefold()].append(path)
    if not files:
        raise DataError(f"{folder} holds no {', '.join(_READERS)} files. Check path under [[features]].")
    unclaimed = sorted(set(files) - {slide.casefold() for slide in slides})
    found, problems = [], list[str]()
    for slide in slides:
        candidates = files.get(slide.casefold(), [])
        candidates = [path for path in candidates if slide_name(path.name) == slide] or candidates
        if len(candidates) == 1:
            found.append(candidates[0])
        elif candidates:
            problems.append(
                f"Slide {slide!r} has several files: {' and '.join(map(str, sorted(candidates)))}. "
                "Point path at a folder that holds one."
            )
        else:
            close = get_close_matches(slide.casefold(), unclaimed, n=1) if len(problems) < 5 else []
            hint = f" Is it {files[close[0]][0].name}?" if close else ""
            problems.append(f"{folder} has no file for slide {slide!r}.{hint} Add the file or remove the slide's row.")
    refuse_any(problems)
    return found


def read_bag(path: Path) -> Bag:
    try:
        features, coords = _READERS[path.suffix.lower()](path)
        if features.dtype.kind not in "fiub":
            raise DataError(f"holds {features.dtype} values, not real numbers")
        with np.errstate(over="ignore"):
            features = np.ascontiguousarray(features, np.float16 if features.dtype == np.float16 else np.float32)
        features = features.reshape(features.shape[-2:])
        if not np.isfinite(features).all():
            row = np.flatnonzero(~np.isfinite(features).all(1))[0]
            raise DataError(f"holds NaN or infinite features, first in patch {row}")
        if coords is not None:
            coords = np.ascontiguousarray(np.reshape(coords, (-1, np.shape(coords)[-1])), np.float64)
            if len(coords) != len(features):
                raise DataError(f"has {len(features)} patches but {len(coords)} coordinates")
        return Bag(features, coords)
    except DataError as error:
        cause = str(error)
    except pickle.UnpicklingError:
        cause = "is damaged, or holds objects other than tensors, which are never loaded"
    # The three libraries raise all sorts of errors on damaged files.
    except Exception as error:
        cause = f"cannot be read ({str(error).partition('. ')[0] or type(error).__name__})"
    raise DataError(f"{path} {cause}. Extract its features again, or remove the slide's row.")


def _checked(array: Any) -> Any:
    """Look at the shape before any value is read."""
    shape = tuple(array.shape)
    if 0 in shape:
        raise DataError("is empty")
    if len(shape) != 2 and not (len(shape) == 3 and shape[0] == 1):
        raise DataError(f"has the shape {list(shape)}, where a bag is [patches, features]")
    if shape[-2] > MAX_PATCHES or shape[-1] > MAX_DIM:
        raise DataError(
            f"has the shape {list(shape)}, past the limit of {MAX_PATCHES:,} patches × {MAX_DIM:,} features"
        )
    return array


def _features_in(entries: Mapping[str, Any]) -> Any:
    for key in _FEATURE_KEYS:
        if key in entries:
            return entries[key]
    raise DataError(f"has no entry named {' or '.join(_FEATURE_KEYS)}, only {list(entries)[:10]}")


def _read_h5(path: Path) -> tuple[NDArray[Any], Any]:
    with h5py.File(path, "r", locking=False) as file:
        return _checked(_features_in(file))[()], file["coords"][()] if "coords" in file else None


def _read_npy(path: Path) -> tuple[NDArray[Any], Any]:
    return _checked(np.load(path, mmap_mode="r", allow_pickle=False)), None


def _read_pt(path: Path) -> tuple[NDArray[Any], Any]:
    import torch

    # TRIDENT saves NumPy arrays. These are the only globals that those need, and none of them runs code.
    arrays: list[Any] = [np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "efdilq")]
    rebuild = np.empty(0).__reduce__()[0]
    arrays += [rebuild, (rebuild, "numpy.core.multiarray._reconstruct")]
    with torch.serialization.safe_globals(arrays), warnings.catch_warnings(action="ignore"):
        content = torch.load(path, map_location="cpu", weights_only=True)
    entries = content if isinstance(content, Mapping) else {"features": content}
    features = _features_in(entries)
    if not isinstance(features, torch.Tensor | np.ndarray):
        raise DataError(f"holds a {type(features).__name__}, not a tensor")
    features = torch.as_tensor(_checked(features)).detach()
    return (features.float() if features.dtype == torch.bfloat16 else features).numpy(), entries.get("coords")


_READERS: dict[str, Callable[[Path], tuple[NDArray[Any], Any]]] = {
    ".pt": _read_pt,
    ".h5": _read_h5,
    ".hdf5": _read_h5,
    ".npy": _read_npy,
}
