"""Commands about aggregators."""

from typing import Annotated

import typer

from milbench.cli.common import (
    SOME_RUNS_FAILED,
    Device,
    PluginFiles,
    Settings,
    read_settings,
    reporting_bad_input,
    use_plugins,
)

commands = typer.Typer()


@commands.command("list")
def list_aggregators(
    names: Annotated[list[str] | None, typer.Argument(help="Show only these aggregators.")] = None,
    plugin: PluginFiles = None,
) -> None:
    """Show the aggregators and their options."""
    from milbench.listing import describe_aggregators

    with reporting_bad_input():
        use_plugins(plugin)
        typer.echo(describe_aggregators(names or []))


@commands.command()
def verify(
    name: Annotated[str, typer.Argument(help="An aggregator's name.")],
    plugin: PluginFiles = None,
    settings: Settings = None,
    device: Device = None,
) -> None:
    """Run the contract suite on an aggregator, such as your own."""
    from milbench.listing import verify

    broken = 0
    with reporting_bad_input():
        use_plugins(plugin)
        for promise, complaint in verify(name, read_settings(settings, [name])[name], device):
            typer.echo(f"FAILED  {promise}, {complaint}" if complaint else f"ok      {promise}")
            broken += bool(complaint)
    raise typer.Exit(SOME_RUNS_FAILED if broken else 0)
