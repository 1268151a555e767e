"""The `consensor` command. A module in `commands` holds one subcommand, as its `command` or its `app`."""

import gc
import importlib
import os
import pkgutil
import signal
import sys
from typing import Annotated

import typer

from node_agent.errors import InputError, RunError
from node_agent.version import __version__
from orchestrator.cli import commands

MOST_PROBLEMS = 30
#: By default the garbage collector goes over the libraries' objects again and again while they load.
YOUNG_OBJECTS = 100_000


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None: ...


def build(only: str = "") -> typer.Typer:
    """If `only` names a subcommand, the others are not loaded."""
    app = typer.Typer(
        help="Estimation without a centre. Try `consensor run demo`.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [only] if only in names else sorted(names, key=lambda name: name != "run"):
        module = importlib.import_module(f"orchestrator.cli.commands.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(module.command)
    return app


def main() -> None:
    # The matrices are small, so more threads cost more than they give, and change the last digits.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    gc.set_threshold(YOUNG_OBJECTS)
    # Save and clean up as for Ctrl-C, also when the terminal closes, unless under nohup.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    try:
        build("".join(sys.argv[1:2]))()
    except InputError as error:
        for problem in error.problems[:MOST_PROBLEMS]:
            print(f"error: {problem}", file=sys.stderr)
        if len(error.problems) > MOST_PROBLEMS:
            print(f"… and {len(error.problems) - MOST_PROBLEMS} more", file=sys.stderr)
        sys.exit(2)
    except RunError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # spares a last collection of everything
