"""The command line, which only parses options and prints.

Results go to stdout, and progress and warnings to stderr. The exit status is 1 for bad data or
a result that cannot be written, 2 for bad usage, and 130 after Ctrl-C.
"""

import sys
import warnings
from typing import Annotated

import typer

from tokenloom import __version__
from tokenloom.cli import building, converting, curating, examining, inspecting, selecting
from tokenloom.core.errors import Error, OutOfRange, UsageError, printable
from tokenloom.core.progress import guard_streams, notify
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
    curating.curate,
    selecting.annotate,
    selecting.select,
    selecting.export,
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


def _exit_for_lost_result(error: OSError) -> None:
    if not isinstance(error, BrokenPipeError):  # a reader such as `head` leaves on purpose
        notify(f"error: cannot write to stdout: {error.strerror}.")
    sys.exit(1)


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit. `tokenloom.__main__` adds the handling of Ctrl-C."""
    guard_streams(_exit_for_lost_result)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    try:
        with shell_spelling():
            app(arguments, prog_name="tokenloom")
    except Error as error:
        notify(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError | OutOfRange) else 1)
    finally:
        sys.stdout.flush()
