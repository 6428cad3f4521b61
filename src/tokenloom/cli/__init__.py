"""The command line: parsing and printing only.

Results go to stdout, and progress and warnings to stderr. Exit 1 is bad data and 2 is bad usage.
"""

import io
import sys
import warnings
from typing import Annotated

import typer

from tokenloom import __version__
from tokenloom.cli import building, converting, examining, inspecting
from tokenloom.core.errors import Error, OutOfRange, UsageError, printable
from tokenloom.core.spelling import shell_spelling

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    building.build,
    building.clean,
    building.train_tokenizer,
    converting.convert,
    inspecting.info,
    inspecting.show,
    examining.check,
    examining.report,
    examining.trace,
    converting.create_tfrecords,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tokenloom {__version__}")
        raise typer.Exit


@app.callback()
def _tokenloom(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn raw text into training batches for language models."""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    try:
        with shell_spelling():
            app(arguments, prog_name="tokenloom")
    except Error as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError | OutOfRange) else 1)
