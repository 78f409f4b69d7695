"""Commands about aggregators."""

from typing import Annotated

import typer

from milbench.cli.common import reporting_bad_input

commands = typer.Typer()


@commands.command("list")
def list_aggregators(
    names: Annotated[list[str] | None, typer.Argument(help="Show only these aggregators.")] = None,
) -> None:
    """Show the aggregators and their options."""
    from milbench.listing import describe_aggregators

    with reporting_bad_input():
        typer.echo(describe_aggregators(names or []))
