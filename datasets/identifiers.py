"""Slide and patient ids. They are text: `007` and `7` differ."""

import re

from milbench.datasets.errors import DataError, refuse_any
from milbench.datasets.tables import Table, header_key

_KNOWN_SUFFIXES = re.compile(r"(?<=.)(\.(svs|tiff?|ndpi|mrxs|scn|vms|vmu|bif|czi|dcm|isyntax|h5|hdf5|pt|npy))+$", re.I)
_PATIENT_HEADER = re.compile(r"(case|patient|subject)(id)?")
_TCGA_PATIENT = re.compile(r"TCGA-\w{2}-\w{4}(?=-|$)", re.I)


def slide_name(text: str) -> str:
    """An id or a file's name, without a slide or feature file's suffix."""
    return _KNOWN_SUFFIXES.sub("", text)


def read_slides(table: Table, column: str) -> list[str]:
    slides, first_row, problems = [slide_name(cell) for cell in table.column(column)], dict[str, int](), []
    for row, slide in enumerate(slides):
        if not slide:
            problems.append(f"{table.at(row)}: {column!r} is empty. Fill it in or remove the row.")
        elif (first := first_row.setdefault(slide, row)) != row:
            problems.append(f"{table.at(row)}: slide {slide!r} is on line {table.lines[first]} too. Keep one row.")
    refuse_any(problems)
    return slides


def read_patients(table: Table, column: str | None, slides: list[str]) -> tuple[list[str], str | None]:
    """Each slide's patient, and a note for the user if the table does not simply say."""
    columns = [column] if column else [name for name in table.header.titles if _PATIENT_HEADER.fullmatch(header_key(name))]
    candidates = [_patient_column(table, name) for name in columns]
    if len({tuple(_grouping(candidate)) for candidate in candidates}) > 1:
        raise DataError(
            f"{table.path}: the columns {' and '.join(map(repr, columns))} could each be the patient, and they "
            'group the slides differently. Choose one with patient = "..." under [data].'
        )
    patients = candidates[0] if candidates else slides
    if [slide_name(patient) for patient in patients] == slides:
        barcodes = [match[0].upper() if (match := _TCGA_PATIENT.match(slide)) else slide for slide in slides]
        if barcodes != slides:
            return barcodes, "Patients are taken from the first 12 characters of the TCGA barcodes."
    if not candidates:
        return patients, (
            'There is no patient column, so each slide counts as a patient. If that is wrong, set patient = "..." '
            "under [data]."
        )
    return patients, None


def _patient_column(table: Table, column: str) -> list[str]:
    cells = table.column(column)
    refuse_any(
        [
            f"{table.at(row)}: the patient in {column!r} is empty. Fill it in."
            for row, cell in enumerate(cells)
            if not cell
        ]
    )
    # Ids that differ only in letter case are one patient: keeping them apart could leak across a split.
    spelling = {cell.casefold(): cell for cell in sorted(cells, reverse=True)}
    return [spelling[cell.casefold()] for cell in cells]


def _grouping(ids: list[str]) -> list[int]:
    first_row: dict[str, int] = {}
    return [first_row.setdefault(name, row) for row, name in enumerate(ids)]
