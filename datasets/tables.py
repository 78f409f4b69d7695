"""Delimited text as people save it, read as text cells and never retyped."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

import charset_normalizer

from milbench.datasets.errors import DataError, some

MAX_BYTES = 2**30
_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 50


def header_key(name: str) -> str:
    """What is left of a column's name without its letter case and spacing."""
    return re.sub(r"[\s_.-]", "", name).casefold()


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's line in the file, for messages."""

    def has(self, name: str) -> bool:
        return header_key(name) in map(header_key, self.header)

    def column(self, name: str) -> list[str]:
        matches = [index for index, title in enumerate(self.header) if title == name] or [
            index for index, title in enumerate(self.header) if header_key(title) == header_key(name)
        ]
        if not matches:
            close = get_close_matches(name, self.header, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "Name one of its columns instead."
            raise DataError(f"{self.path} has no column {name!r}. {hint} It has: {some(self.header, 30)}.")
        if len(matches) > 1:
            raise DataError(f"{self.path} has {len(matches)} columns named {name!r}. Rename or remove one.")
        return [row[matches[0]] for row in self.rows]

    def at(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"


def read_table(path: Path, expected: Sequence[str]) -> Table:
    """The header is the row, under the delimiter, that holds the most of the `expected` column names."""
    text = _read_text(path)
    try:
        delimiter, header_row = _find_header(text, expected)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        header = [cell.strip() for cell in next(islice(reader, header_row, None), [])]
        rows, lines = [], []
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise DataError(
                    f"{path}, line {reader.line_num} has {len(cells)} cells but the header has {len(header)}. "
                    f"Put quotes around any value that contains {delimiter!r}."
                )
            if any(cells):
                rows.append(cells + [""] * (len(header) - len(cells)))
                lines.append(reader.line_num)
    except csv.Error as error:
        raise DataError(f"{path} is not a readable CSV file ({error}). Look for an unclosed quote.") from None
    if not rows:
        raise DataError(f"{path} has no rows. It needs a header, and a row for each slide below it.")
    return Table(path, header, rows, lines)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is larger than the limit of 1 GiB for a table. Check the path.")
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    decoded = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None:
        raise DataError(f"{path} is not a text table. Save it as CSV in UTF-8.")
    return str(decoded)


def _find_header(text: str, expected: Sequence[str]) -> tuple[str, int]:
    wanted = set(map(header_key, expected))
    candidates = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text[:1_000_000], newline=""), delimiter=delimiter, skipinitialspace=True)
        for index, row in enumerate(islice(reader, _ROWS_ABOVE_HEADER + 1)):
            found = len(wanted & set(map(header_key, row)))
            # With no name to go by, the widest row makes the most useful error message.
            candidates.append((found, 0 if found else len(row), -index, len(row), delimiter))
    _, _, negated_index, _, delimiter = max(candidates, default=(0, 0, 0, 0, ","))
    return delimiter, -negated_index
