"""The `depthlaw` command."""

import io
import re
import sys
from typing import Annotated

import typer

from depthlaw import __version__
from depthlaw.cli import resnet, retrieval
from depthlaw.cli.deploy import export, predict
from depthlaw.cli.flags import ListCommand
from depthlaw.cli.report import ReportCommand, report
from depthlaw.cli.sweep import find, sweep
from depthlaw.cli.verify import reproduce, verify
from depthlaw.errors import DepthlawError
from depthlaw.support.terminal import printable

app = typer.Typer(
    help="How deep should a convolution stack be for an n x n image?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=ListCommand)(sweep)
app.command(cls=ListCommand)(find)
app.command(cls=ReportCommand)(report)
app.command()(export)
app.command()(predict)
app.command()(verify)
app.command()(reproduce)

resnet_app = typer.Typer(
    help="Train ResNets, and search images with them.", no_args_is_help=True, rich_markup_mode=None
)
resnet_app.command(cls=ListCommand)(resnet.train)
resnet_app.command("eval")(resnet.evaluate)
resnet_app.command()(retrieval.embed)
resnet_app.command()(retrieval.search)
resnet_app.command()(resnet.gradflow)
app.add_typer(resnet_app, name="resnet")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"depthlaw {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may have letters that the terminal lacks
    try:
        app(prog_name="depthlaw")
    except DepthlawError as error:
        sys.exit(f"error: {printable(error)}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(printable(f"error: {where}{error.strerror or error}. Check the path and its permissions."))
    except (MemoryError, RuntimeError) as error:
        # PyTorch raises a RuntimeError for this.
        if isinstance(error, RuntimeError) and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        sys.exit("error: out of memory. Close other programs, or lower --batch, --jobs or the size of the data.")
