"""Commands that start from slides or end on them."""

import typer

commands = typer.Typer()
