"""A cohort: slides, their patients and their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from milbench.datasets.identifiers import read_patients, read_slides
from milbench.datasets.tables import Table, read_table
from milbench.datasets.targets import Targets, read_targets


@dataclass(frozen=True)
class Cohort:
    """Everything is in the order of the slide ids, so the order of the table's rows changes nothing."""

    table: Table
    slides: list[str]
    patients: list[str]
    targets: Targets
    notes: list[str]
    """What the user should know about how the table was read."""

    def long_table(self, rows: NDArray[np.intp]) -> pd.DataFrame:
        """A row for each of these slides and each reported label."""
        columns = self.targets.reported
        return pd.DataFrame(
            {
                "slide_id": [self.slides[row] for row in rows for _ in columns],
                "patient_id": [self.patients[row] for row in rows for _ in columns],
                "label": [self.targets.names[column] for column in columns] * len(rows),
                "target": pd.array(self.targets.values[np.ix_(rows, columns)].ravel(), dtype="Int8"),
            }
        )


def read_cohort(
    path: Path,
    targets: Sequence[str],
    *,
    slide: str = "slide_id",
    patient: str | None = None,
    positive: str | None = None,
) -> Cohort:
    table = read_table(path, expected=[slide, *targets])
    slides = read_slides(table, slide)
    order = sorted(range(len(slides)), key=lambda row: (slides[row].casefold(), slides[row]))
    table = replace(table, rows=[table.rows[row] for row in order], lines=[table.lines[row] for row in order])
    slides = [slides[row] for row in order]
    patients, patient_note = read_patients(table, patient, slides)
    labels = read_targets(table, targets, positive)

    notes = [f"{len(slides)} slides from {len(set(patients))} patients. {labels.summary}"]
    if patient_note:
        notes.append(patient_note)
    if unknown := int(np.isnan(labels.values).any(1).sum()):
        notes.append(f"{unknown} of the slides have an unknown label, which is left out of losses and metrics.")
    return Cohort(table, slides, patients, labels, notes)
