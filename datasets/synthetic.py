"""A generated cohort that looks like a gastric biopsy study. It says nothing about real aggregators.

Each patch is a tissue type, plus the slide's stain, plus a direction for each lesion that covers it, plus
noise. A backbone is a fixed random map of that; magnifications differ in how clearly they show a lesion.
"""

import csv
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

PREVALENCE = {"IM": 1372 / 5764, "HP": 2145 / 5764, "AT": 1838 / 5764}
"""Intestinal metaplasia, H. pylori and atrophy, as often as in the QLabelMIL paper's 5,764 slides."""
SLIDES_PER_PATIENT = 5764 / 3412
BACKBONES = {"synthetic-a": 24, "synthetic-b": 32}
LESION_CONTRAST = {"10x": (2.5, 2.2, 2.5), "40x": (2.8, 2.8, 2.2)}
PATCH_SIZE = 256

_LATENT = 16
_TISSUE_TYPES = 4


def write_cohort(folder: Path, patients: int = 240, seed: int = 0) -> None:
    """Write labels.csv and features/<magnification>/<backbone>/<slide>.h5.

    Each file holds `features`, `coords`, and `patch_labels` [N, 3], which marks the lesion patches.
    """
    rng = np.random.default_rng(seed)
    owners = np.repeat(np.arange(patients), 1 + rng.poisson(SLIDES_PER_PATIENT - 1, patients))
    labels = _labels(rng, owners)
    directions = np.linalg.qr(rng.normal(size=(_LATENT, _LATENT)))[0]
    lesion_directions, tissue_types = directions[:3], 2 * directions[3 : 3 + _TISSUE_TYPES]
    encoders = {name: rng.normal(size=(_LATENT, dim)) / _LATENT**0.5 for name, dim in BACKBONES.items()}
    rows = []
    for index, (owner, present) in enumerate(zip(owners, labels, strict=True)):
        slide = f"synthetic-{index:04d}"
        rows.append([slide, f"patient-{owner:04d}", *present.astype(int)])
        cells, lesions = _tissue(rng, present)
        background = tissue_types[rng.integers(_TISSUE_TYPES, size=len(cells))] + rng.normal(0, 0.25, _LATENT)
        for magnification, contrast in LESION_CONTRAST.items():
            latent = background + (lesions * contrast) @ lesion_directions + rng.normal(size=background.shape)
            for backbone, encoder in encoders.items():
                path = folder / "features" / magnification / backbone / f"{slide}.h5"
                path.parent.mkdir(parents=True, exist_ok=True)
                with h5py.File(path, "w") as file:
                    file["features"] = (latent @ encoder).astype(np.float32)
                    file["coords"] = cells * PATCH_SIZE
                    file["patch_labels"] = lesions.astype(np.uint8)
    with (folder / "labels.csv").open("w", newline="") as table:
        csv.writer(table).writerows([["slide_id", "case_id", *PREVALENCE], *rows])


def _labels(rng: np.random.Generator, owners: NDArray[np.int64]) -> NDArray[np.bool_]:
    """The slides that rank first on a risk which the conditions, and a patient's slides, partly share."""
    patients = owners.max() + 1
    risk = (
        0.45**0.5 * rng.normal(size=(patients, 1))[owners]
        + 0.35**0.5 * rng.normal(size=(patients, 3))[owners]
        + 0.20**0.5 * rng.normal(size=(len(owners), 3))
    )
    return np.asarray(risk.argsort(0).argsort(0) < len(owners) * np.array(list(PREVALENCE.values())))


def _tissue(rng: np.random.Generator, present: NDArray[np.bool_]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """An oval of grid cells [N, 2] in reading order, and one compact lesion [N, 3] per condition present."""
    count = int(np.clip(rng.lognormal(np.log(36), 0.4), 9, 120))
    grid = np.argwhere(np.ones((24, 24)))[:, ::-1]
    from_centre = np.hypot(*((grid - 11.5) * [1, rng.uniform(0.6, 1.6)]).T)
    cells = grid[np.sort(np.argsort(from_centre, kind="stable")[:count])]
    lesions = np.zeros((count, len(present)), bool)
    for label in np.flatnonzero(present):
        from_focus = np.hypot(*(cells - cells[rng.integers(count)]).T)
        lesions[np.argsort(from_focus, kind="stable")[: round(count * rng.uniform(0.1, 0.4))], label] = True
    return cells, lesions
