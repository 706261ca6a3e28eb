"""The `cereals` command, and the one place where errors become exit codes."""

import importlib
import os
import pkgutil
import signal
import sys

import typer

from cereals.cli import commands
from cereals.cli.terminal import say
from cereals_common.errors import CerealsError, UsageError

app = typer.Typer(
    help="Label the regions that teach a segmentation model most per click.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def _interrupt(*_: object) -> None:
    """Unwind once; a second Ctrl-C would cut short the stopping of child processes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    # With servers running, gRPC's fork handlers can wreck a child before it becomes Ray's.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if ending == signal.SIGINT or signal.getsignal(ending) == signal.SIG_DFL:  # mind nohup
            signal.signal(ending, _interrupt)
    try:
        app(prog_name="cereals")
    except (CerealsError, OSError) as error:
        say(f"error: {error}", stderr=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
