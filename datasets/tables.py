"""Delimited text as people save it, read as text cells and never retyped."""

import _csv
import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from milbench.datasets.errors import DataError, some

MAX_BYTES = 2**28
_SAMPLE_BYTES = 2**22
_HEADER_CHARACTERS = 100_000
_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 50


def header_key(name: str) -> str:
    """What is left of a column's name without its letter case and spacing."""
    return re.sub(r"[\s_.-]", "", name).casefold()


@dataclass(frozen=True)
class Header:
    path: Path
    titles: list[str]
    encoding: str
    delimiter: str
    line: int
    """The line of the file on which it ends."""

    def has(self, name: str) -> bool:
        return header_key(name) in map(header_key, self.titles)

    def position(self, name: str) -> int:
        matches = [index for index, title in enumerate(self.titles) if title == name] or [
            index for index, title in enumerate(self.titles) if header_key(title) == header_key(name)
        ]
        if not matches:
            close = get_close_matches(name, self.titles, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "Name one of its columns, or add it."
            raise DataError(f"{self.path} has no column {name!r}. {hint} It has: {some(self.titles, 30)}.")
        if len(matches) > 1:
            raise DataError(f"{self.path} has {len(matches)} columns named {name!r}. Rename or remove one.")
        return matches[0]


@dataclass(frozen=True)
class Table:
    header: Header
    rows: list[list[str]]
    lines: list[int]
    """Each row's line in the file, for messages."""

    @property
    def path(self) -> Path:
        return self.header.path

    def column(self, name: str) -> list[str]:
        position = self.header.position(name)
        return [row[position] for row in self.rows]

    def at(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"


def read_table(path: Path, expected: Sequence[str]) -> Table:
    """The header is the row, under the delimiter, that holds the most of the `expected` column names."""
    with _reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is larger than the limit of 256 MiB for a table of slides. Check the path.")
        header, text = _decode(path, path.read_bytes(), expected)
        reader, width = _reader(text, header.delimiter), len(header.titles)
        rows, lines = [], []
        for row in reader:
            cells = [cell.strip() for cell in row]
            if reader.line_num <= header.line or not any(cells):
                continue
            if any(cells[width:]):
                raise DataError(
                    f"{path}, line {reader.line_num} has {len(cells)} cells but the header has {width}. "
                    f"Put quotes around any value that contains {header.delimiter!r}."
                )
            rows.append(cells[:width] + [""] * (width - len(cells)))
            lines.append(reader.line_num)
    if not rows:
        raise DataError(f"{path} has no rows. It needs a header, and a row for each slide below it.")
    return Table(header, rows, lines)


def read_columns(path: Path, required: Sequence[str], optional: Sequence[str], varied: Sequence[str]) -> pd.DataFrame:
    """Some columns of a table with millions of rows, as text: categorical, except for the `varied` ones."""
    with _reading(path):
        with path.open("rb") as file:
            start = file.read(_SAMPLE_BYTES)
        # Cutting at a line's end splits no character.
        header, _ = _decode(path, start if len(start) < _SAMPLE_BYTES else start.rpartition(b"\n")[0], required)
        wanted = {str(header.position(name)): name for name in [*required, *filter(header.has, optional)]}
        repetitive = pa.dictionary(pa.int32(), pa.string())
        table = pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                skip_rows=header.line,
                column_names=[str(position) for position in range(len(header.titles))],
                encoding=header.encoding,
                block_size=_SAMPLE_BYTES,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(f"{header.delimiter} ") else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types={key: pa.string() if name in varied else repetitive for key, name in wanted.items()},
                include_columns=list(wanted),
            ),
        ).read_all()
    frame: pd.DataFrame = table.rename_columns(list(wanted.values())).to_pandas(self_destruct=True)
    empty = (frame == "").all(axis=1)
    return frame[~empty] if empty.any() else frame


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}. Check the path.") from None
    except (csv.Error, pa.ArrowInvalid, UnicodeError) as error:
        raise DataError(f"{path} is not a readable CSV file ({error}). Correct that, and save it in UTF-8.") from None


def _reader(text: str, delimiter: str) -> "_csv.Reader":
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _decode(path: Path, content: bytes, expected: Sequence[str]) -> tuple[Header, str]:
    decoded = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None:
        raise DataError(f"{path} is not a text table. Save it as CSV in UTF-8.")
    text, wanted = str(decoded), set(map(header_key, expected))
    best, header = (-1, 0, 0, 0), Header(path, [], decoded.encoding, ",", 0)
    for delimiter in _DELIMITERS:
        reader = _reader(text[:_HEADER_CHARACTERS], delimiter)
        for row in islice(reader, _ROWS_ABOVE_HEADER + 1):
            found, filled = len(wanted & set(map(header_key, row))), sum(map(bool, row))
            # With no name to go by, the header is the first of the fullest rows.
            if (merit := (found, 0 if found else filled + (row[:1] == [""]), -reader.line_num, filled)) > best:
                best, header = (
                    merit,
                    Header(path, [c.strip() for c in row], decoded.encoding, delimiter, reader.line_num),
                )
    return header, text
