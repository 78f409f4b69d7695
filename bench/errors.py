"""The one error that users of the harness see for bad input."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A study, its data or a results folder cannot be used. The command line exits with status 2."""


class Problems:
    """Collects what is wrong, so that the user can fix it all in one go."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    @contextmanager
    def catching(self, *kinds: type[Exception], prefix: str = "") -> Iterator[None]:
        kinds += (InputError,)
        try:
            yield
        except kinds as error:
            self._messages += [prefix + line for line in str(error).splitlines()]

    def raise_any(self) -> None:
        if self._messages:
            raise InputError("\n".join(dict.fromkeys(self._messages)))


@contextmanager
def as_input_error(*kinds: type[Exception], prefix: str = "") -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise InputError(f"{prefix}{error}") from None
