"""The error that this package raises for bad input."""

from collections.abc import Iterable
from difflib import get_close_matches


class AggregatorError(ValueError):
    """An unknown name, an invalid option, or weights or features that do not fit."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence with the closest known name, or with all of them if none is close."""
    choices = sorted(known)
    if close := get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}."
