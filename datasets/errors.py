"""The error that this package raises for bad input."""

from collections.abc import Sequence


class DataError(ValueError):
    """A table, split or feature file that cannot be used. The message names the file and the remedy."""


def some(items: Sequence[str], limit: int = 20, separator: str = ", ") -> str:
    """Join the first few items and count the rest."""
    rest = f"{separator}and {len(items) - limit} more" if len(items) > limit else ""
    return separator.join(items[:limit]) + rest


def refuse_any(problems: Sequence[str]) -> None:
    """Raise one error for all the problems, if there are any."""
    if problems:
        raise DataError(some(problems, separator="\n"))
