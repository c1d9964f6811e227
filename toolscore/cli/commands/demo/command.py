"""The flags of `toolscore demo`."""

import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from toolscore.cli.event_loop import run


def demo(
    stay: Annotated[
        bool | None,
        typer.Option("--stay/--no-stay", help="Keep the dashboard open at the end. On a terminal this is the default."),
    ] = None,
) -> None:
    """Watch a tool break, lose its rank and recover, and then replay the run.

    The demo uses a temporary home, and needs no network, key or sandbox.
    """
    from toolscore.cli.commands.demo.steps import run_demo

    if stay is None:
        stay = sys.stdin.isatty() and sys.stdout.isatty()
    # SIGTERM is treated as Ctrl-C, so that it too stops the demo's gateways.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with suppress(KeyboardInterrupt):
        run(run_demo(stay=stay))
