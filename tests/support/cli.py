from typer.testing import CliRunner

from milbench.cli import app


def milbench(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
