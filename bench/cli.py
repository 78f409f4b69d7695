"""The command line. Each command imports what it needs, so that `--help` answers at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import milbench
from milbench.errors import InputError

SOME_RUNS_FAILED = 1
BAD_INPUT = 2

app = typer.Typer(
    help="Benchmark multiple-instance learning aggregators on patch features of whole-slide images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default CUDA, when there is one.")]
Out = Annotated[Path, typer.Option(help="The results folder. Runs that it already holds are not repeated.")]


@contextmanager
def _reporting_bad_input() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        typer.echo("\n".join(f"Error: {line}" for line in str(error).splitlines()), err=True)
        raise typer.Exit(BAD_INPUT) from None


def _show(results: "milbench.Results", *afterwords: str) -> None:
    typer.echo("\n".join([f"\n{results}", f"The tables are in {results.report_folder}.", *afterwords]))
    if len(results.failures):
        raise typer.Exit(SOME_RUNS_FAILED)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"milbench {milbench.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def demo(out: Out = Path("milbench-demo"), device: Device = None) -> None:
    """Run a small grid on a synthetic cohort."""
    from milbench.demo import WARNING, prepare_demo

    typer.echo(WARNING, err=True)
    with _reporting_bad_input():
        study = prepare_demo(out)
        _show(milbench.run(study, out, device=device), f"The study file is {study}.", WARNING)


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="The study file, in TOML.")],
    out: Out = Path("results"),
    device: Device = None,
) -> None:
    """Train a study's grid and show its leaderboard."""
    with _reporting_bad_input():
        _show(milbench.run(study, out, device=device))


@app.command()
def report(
    source: Annotated[Path, typer.Argument(help="A results folder, or a CSV file of predictions.")],
    out: Annotated[Path | None, typer.Option(help="Write to OUT/report instead of beside the source.")] = None,
) -> None:
    """Make the tables again from stored predictions."""
    with _reporting_bad_input():
        _show(milbench.report(source, out))


@app.command("list")
def list_aggregators(
    names: Annotated[list[str] | None, typer.Argument(help="Show only these aggregators.")] = None,
) -> None:
    """Show the aggregators and their options."""
    from milbench.listing import describe_aggregators

    with _reporting_bad_input():
        typer.echo(describe_aggregators(names or []))
