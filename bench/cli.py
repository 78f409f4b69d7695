"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import gc
import io
import sys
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
StudyFile = Annotated[Path, typer.Argument(help="The study file, in TOML.")]
Level = Annotated[str, typer.Option(help="Score each slide, or each patient.")]
Resamples = Annotated[int, typer.Option(help="Bootstrap resamples.")]


@contextmanager
def _reporting_bad_input() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        typer.echo("\n".join(f"Error: {line}" for line in str(error).splitlines()), err=True)
        raise typer.Exit(BAD_INPUT) from None


def _show(results: "milbench.Results", *afterwords: str) -> None:
    from milbench.results.folder import PAGE

    folder = results.report_folder
    next_step = f"Open {folder / PAGE}." if (folder / PAGE).exists() else "`milbench report` adds a page and figures."
    typer.echo("\n".join([f"\n{results}", f"The tables are in {folder}. {next_step}", *afterwords]))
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
    # At Python's default threshold, collecting garbage during the imports is a fifth of the start-up time.
    gc.set_threshold(100_000)
    # A terminal that cannot show a name or a symbol must not end the command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@app.command()
def demo(out: Out = Path("milbench-demo"), device: Device = None) -> None:
    """Run a small grid on a synthetic cohort."""
    from milbench.demo import WARNING, prepare_demo

    typer.echo(WARNING, err=True)
    with _reporting_bad_input():
        study = prepare_demo(out)
        milbench.run(study, out, device=device)
        _show(milbench.report(out), f"The study file is {study}.", WARNING)


@app.command()
def init(
    labels: Annotated[Path, typer.Argument(help="The label table: CSV, TSV, xlsx or Parquet.")],
    features: Annotated[list[Path], typer.Argument(help="Feature folders or files, or a TRIDENT job folder.")],
    out: Annotated[Path, typer.Option(help="The study file to write. It is never overwritten.")] = Path("study.toml"),
    targets: Annotated[str | None, typer.Option(help="The target columns, with commas between them.")] = None,
    slides: Annotated[Path | None, typer.Option(help="A table of slides, if LABELS has a row per patient.")] = None,
    splits: Annotated[Path | None, typer.Option(help="A split file, or a folder of them.")] = None,
) -> None:
    """Write a commented study file from the data."""
    from milbench.starter import write_study

    with _reporting_bad_input():
        columns = [name.strip() for name in targets.split(",")] if targets else None
        typer.echo(write_study(labels, features, out, targets=columns, slides=slides, splits=splits))


@app.command()
def check(study: StudyFile, device: Device = None) -> None:
    """Audit a study's data and splits, and estimate its time, memory and disk. Nothing is written."""
    with _reporting_bad_input():
        typer.echo(milbench.check(study, device=device))


@app.command()
def run(
    study: StudyFile,
    out: Out = Path("results"),
    device: Device = None,
) -> None:
    """Train a study's grid and show its leaderboard."""
    with _reporting_bad_input():
        _show(milbench.run(study, out, device=device))


@app.command()
def report(
    sources: Annotated[list[Path], typer.Argument(help="Results folders, or CSV files of predictions.")],
    out: Annotated[Path | None, typer.Option(help="Write to OUT/report instead of beside the source.")] = None,
    level: Level = "slide",
    by: Annotated[str | None, typer.Option(help="Also score the subgroups of this column, such as site.")] = None,
    labels: Annotated[Path | None, typer.Option(help="The table with that column. By default, the study's.")] = None,
    figures: Annotated[str, typer.Option(help="Save figures as svg or pdf.")] = "svg",
    resamples: Resamples = 2000,
) -> None:
    """Make the HTML page, the tables for a paper and the figures."""
    with _reporting_bad_input():
        _show(milbench.report(sources, out, level=level, by=by, labels=labels, figures=figures, resamples=resamples))


@app.command()
def compare(
    source: Annotated[Path, typer.Argument(help="A results folder, or a CSV file of predictions.")],
    a: Annotated[str, typer.Argument(help="An aggregator, a backbone or a magnification.")],
    b: Annotated[str, typer.Argument(help="Another of the same kind.")],
    metric: Annotated[str, typer.Option(help="A metric, several with commas between them, or all.")] = "auroc",
    margin: Annotated[float | None, typer.Option(help="Also test for equivalence within this margin.")] = None,
    level: Level = "slide",
    delong: Annotated[bool, typer.Option("--delong", help="Use DeLong's test on single runs instead.")] = False,
    resamples: Resamples = 2000,
) -> None:
    """Is A better than B?"""
    from milbench.reports.render.verdict import render_delong

    with _reporting_bad_input():
        if not delong:
            metrics = metric if metric == "all" else [name.strip().lower() for name in metric.split(",")]
            typer.echo(milbench.verdict(source, a, b, metrics, resamples, margin=margin, level=level))
        elif metric != "auroc" or margin:
            raise InputError("DeLong's test is for a difference in AUROC. Leave out --metric and --margin.")
        else:
            typer.echo(render_delong(milbench.delong(source, a, b, level=level)))


@app.command()
def rank(
    sources: Annotated[list[Path], typer.Argument(help="A CSV file of scores, or several results folders.")],
    metric: Annotated[str, typer.Option(help="The metric to rank by.")] = "auroc",
    label: Annotated[str, typer.Option(help="The label to rank by; all makes each label a data set.")] = "macro",
    lower_is_better: Annotated[bool, typer.Option("--lower-is-better", help="For a table of errors.")] = False,
) -> None:
    """Rank aggregators over independent data sets, with Friedman's and Nemenyi's tests."""
    with _reporting_bad_input():
        typer.echo(milbench.rank(sources, metric, label, lower_is_better=lower_is_better))


@app.command("list")
def list_aggregators(
    names: Annotated[list[str] | None, typer.Argument(help="Show only these aggregators.")] = None,
) -> None:
    """Show the aggregators and their options."""
    from milbench.listing import describe_aggregators

    with _reporting_bad_input():
        typer.echo(describe_aggregators(names or []))
