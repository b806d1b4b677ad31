"""Runs a command in the tests' own process, which saves the seconds that a new one takes to import PyTorch."""

from typer.testing import CliRunner

from depthlaw.cli.app import app


def run(*words):
    """Returns the result of a command that must succeed. A `DepthlawError` is raised as it is."""
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result
