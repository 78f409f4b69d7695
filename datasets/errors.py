"""The error that this package raises for bad input."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class DataError(ValueError):
    """A table, split or feature file that cannot be used. The message names the file and the remedy."""


@contextmanager
def slides_extra() -> Iterator[None]:
    """Around the imports that an installation without the extra lacks."""
    try:
        yield
    except ImportError as error:
        raise DataError(
            f"Reading slides and annotations needs {error.name or 'a package'}, which cannot be imported. In your "
            'clone of milbench, run: pip install ".[slides]"'
        ) from None


def first_sentence(error: BaseException) -> str:
    """A library's complaint, short enough to quote."""
    return " ".join(str(error).partition(". ")[0].split())[:300].rstrip(".") or type(error).__name__


def some(items: Sequence[str], limit: int = 20, separator: str = ", ") -> str:
    """Join the first few items and count the rest."""
    rest = f"{separator}and {len(items) - limit} more" if len(items) > limit else ""
    return separator.join(items[:limit]) + rest


def near_match(text: str, known: Iterable[str]) -> str:
    close = get_close_matches(text, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def refuse_any(problems: Sequence[str]) -> None:
    """Raise one error for all the problems, if there are any."""
    if problems:
        raise DataError(some(problems, limit=50, separator="\n"))


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Add an error to `problems` and go on, so that the user learns of all of them at once."""
    try:
        yield
    except DataError as error:
        problems.append(str(error))
