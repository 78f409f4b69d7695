"""The errors that this package raises for bad input."""

from collections.abc import Iterable
from difflib import get_close_matches


class AggregatorError(ValueError):
    """An unknown name, an invalid option, or weights or features that do not fit."""


class BrokenPluginError(AggregatorError):
    """A user's aggregator could not be imported. The others still work."""


class DuplicateNameError(AggregatorError):
    def __init__(self, name: str, first: str, second: str) -> None:
        super().__init__(f"An aggregator named {name!r} exists already, in {first}. Rename the one in {second}.")
        self.name = name


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence with the closest known name, or with all of them if none is close."""
    choices = sorted(known)
    if close := get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}."
