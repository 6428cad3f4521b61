"""The command line, which only parses options and prints.

Results go to stdout, and progress and warnings to stderr. The exit status is 1 for bad data or
a result that cannot be written, 2 for bad usage, and 130 after Ctrl-C.
"""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from tokenloom import __version__
from tokenloom.core.errors import Error, OutOfRange, UsageError, printable
from tokenloom.core.progress import guard_streams, notify
from tokenloom.core.spelling import shell_spelling

_MODULES = {
    "run": "recipes",
    "plan": "recipes",
    "build": "building",
    "clean": "building",
    "train-tokenizer": "building",
    "curate": "curating",
    "annotate": "selecting",
    "select": "selecting",
    "export": "selecting",
    "convert": "converting",
    "info": "inspecting",
    "show": "inspecting",
    "check": "examining",
    "report": "examining",
    "trace": "examining",
    "create-tfrecords": "converting",
}
"""Each command's module, in the order of the help."""


def app_for(arguments: Sequence[str]) -> typer.Typer:
    """Make the program. If the arguments start with a command, import only that one."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_tokenloom)
    for name in [name for name in arguments[:1] if name in _MODULES] or _MODULES:
        module = import_module(f"tokenloom.cli.{_MODULES[name]}")
        app.command()(getattr(module, name.replace("-", "_")))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tokenloom {__version__}")
        raise typer.Exit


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
    run(app_for(sys.argv[1:] if arguments is None else arguments), arguments)


def run(app: typer.Typer, arguments: list[str] | None = None) -> None:
    """Run the program, and turn an error into its message and its exit status."""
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
