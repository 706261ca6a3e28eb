"""The `cereals` command, and the one place where errors become exit codes."""

import os
import signal
import sys
from typing import Annotated

import typer

from cereals.cli.commands import (
    batch,
    bridge,
    budget,
    classes,
    export,
    inpaint,
    label,
    labels,
    predict,
    review,
    run,
    serve,
    setup,
    simulate,
    sources,
    status,
    steer,
    sweep,
    validate,
    vendor,
)
from cereals.cli.terminal import say
from cereals_common.errors import CerealsError, UsageError
from cereals_common.storage.release import VERSION

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120, "help_option_names": ["-h", "--help"]},
)
for module in (
    *(label, setup, classes, sources, labels, export, run, status, validate, steer, budget),
    *(predict, inpaint, simulate, sweep),
    *(bridge, batch, vendor, review, serve),
):
    app.add_typer(module.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Label what teaches a segmentation model most. Start with `cereals label` or `demo`."""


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
