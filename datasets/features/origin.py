"""What a feature file says of how it was made, in each tool's own attributes."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from milbench.datasets.features.bag import Origin
from milbench.datasets.features.files import feature_key

RECORD = "milbench"
"""The attribute with the settings of milbench's own extraction, and the comment in its thumbnails."""
SLIDE_FILE = "slide file"


def read_origin(path: Path, group: str = "/") -> Origin:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        entries = file[group]
        owners = [entries, entries[feature_key(entries)], *([entries["coords"]] if "coords" in entries else [])]
        told = {name: owner.attrs[name] for owner in owners for name in _ATTRIBUTES.intersection(owner.attrs)}
    encoder = _text(told.get("encoder")) or re.sub(r"-[0-9a-f]{8}$", "", _text(told.get("extractor")))
    in_microns = _text(told.get("unit")) in ("um", "µm") or "extractor" in told
    width, height = _number(told, "level0_width"), _number(told, "level0_height")
    return Origin(
        encoder=encoder or None,
        magnification=_number(told, "target_magnification"),
        patch_size=_number(told, "patch_size") or _number(told, "tile_size_px"),
        slide_fingerprint=json.loads(told[RECORD]).get(SLIDE_FILE) if RECORD in told else None,
        tile_size=_number(told, "tile_size_um") or _number(told, "tile_size")
        if in_microns
        else _number(told, "patch_size_level0"),
        margin=_number(told, "concentric_margin") or 0,
        in_microns=in_microns,
        slide_size=(int(width), int(height)) if width and height else None,
    )


def magnification_value(name: str) -> float | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?[x×]?", name.strip(), re.I)
    return float(match[1]) if match else None


def clam_tile_size(patches: Path) -> float | None:
    """From the file in CLAM's patches folder, where the size is in pixels of the level that was read."""
    import h5py

    with h5py.File(patches, "r", locking=False) as file:
        told = dict(file["coords"].attrs)
    size = _number(told, "patch_size")
    return size and size * (_number(told, "downsample") or 1)


_ATTRIBUTES = {
    *["encoder", "target_magnification", "patch_size_level0", "level0_width", "level0_height", "concentric_margin"],
    *["extractor", "unit", "tile_size_um", "tile_size", "tile_size_px", "patch_size", RECORD],
}


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value if isinstance(value, str) else ""


def _number(told: Mapping[str, Any], name: str) -> float | None:
    values = np.ravel(told.get(name, []))
    return float(values[0]) if len(values) and values.dtype.kind in "iuf" and 0 < values[0] < np.inf else None
