"""CSV in which users' text stays text when a spreadsheet opens it."""

import pandas as pd

_FORMULA = r"'*[=+\-@\t\r]"


def to_csv(table: pd.DataFrame) -> str:
    """Text that would start a formula gets a leading apostrophe."""
    text = table.select_dtypes(exclude=["number", "bool"])
    escaped = table.copy()
    for column in text:
        escaped[column] = text[column].astype("string").str.replace(f"^({_FORMULA})", r"'\1", regex=True)
    return escaped.to_csv(index=False, lineterminator="\n")


def unescape(cells: pd.DataFrame) -> pd.DataFrame:
    """Take the apostrophes of `to_csv` off a table of text."""
    return cells.apply(lambda column: column.str.replace(f"^'({_FORMULA})", r"\1", regex=True))
