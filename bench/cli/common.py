"""What all commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

import milbench
from milbench.errors import InputError

SOME_RUNS_FAILED = 1
BAD_INPUT = 2

Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default CUDA, when there is one.")]


@contextmanager
def reporting_bad_input() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        typer.echo("\n".join(f"Error: {line}" for line in str(error).splitlines()), err=True)
        raise typer.Exit(BAD_INPUT) from None


def show(results: "milbench.Results", *afterwords: str) -> None:
    from milbench.results.folder import PAGE

    folder = results.report_folder
    next_step = f"Open {folder / PAGE}." if (folder / PAGE).exists() else "`milbench report` adds a page and figures."
    typer.echo("\n".join([f"\n{results}", f"The tables are in {folder}. {next_step}", *afterwords]))
    if len(results.failures):
        raise typer.Exit(SOME_RUNS_FAILED)
