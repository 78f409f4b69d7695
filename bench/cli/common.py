"""What all commands share."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import milbench
from milbench.errors import InputError

SOME_RUNS_FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130

Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default CUDA, when there is one.")]

PluginFiles = Annotated[list[Path] | None, typer.Option("--plugin", help="A Python file with your own aggregators.")]
Settings = Annotated[list[str] | None, typer.Option("--set", help="An option, as in width=256 or abmil.gated=false.")]


@contextmanager
def reporting_bad_input() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        typer.echo("\n".join(f"Error: {line}" for line in str(error).splitlines()), err=True)
        raise typer.Exit(BAD_INPUT) from None


def use_plugins(files: list[Path] | None) -> None:
    if files:
        from milbench.audit.plugins import require_plugins

        require_plugins(files)


def read_settings(settings: list[str] | None, names: list[str]) -> dict[str, dict[str, Any]]:
    """Options by aggregator. Values are TOML's, and what is not valid TOML is text."""
    options: dict[str, dict[str, Any]] = {name: {} for name in names}
    for setting in settings or []:
        key, equals, text = setting.partition("=")
        owner, _, option = key.strip().rpartition(".")
        if not equals or (owner and owner not in names):
            raise InputError(f"--set {setting} is invalid. Write OPTION=VALUE, or {names[0]}.OPTION=VALUE.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text.strip()
        for name in [owner] if owner else names:
            options[name][option] = value
    return options


def show(results: "milbench.Results", *afterwords: str) -> None:
    from milbench.results.folder import PAGE

    folder = results.report_folder
    next_step = f"Open {folder / PAGE}." if (folder / PAGE).exists() else "`milbench report` adds a page and figures."
    typer.echo("\n".join([f"\n{results}", f"The tables are in {folder}. {next_step}", *afterwords]))
    if len(results.failures):
        raise typer.Exit(SOME_RUNS_FAILED)
