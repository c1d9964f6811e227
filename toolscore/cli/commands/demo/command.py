"""`demo`."""

import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from toolscore.cli.event_loop import run


def demo(
    stay: Annotated[
        bool | None,
        typer.Option("--stay/--no-stay", help="Keep its dashboard open at the end. Default: on a terminal."),
    ] = None,
) -> None:
    """Watch a tool break, lose its rank and heal, and replay the run. It needs no network, key or sandbox."""
    from toolscore.cli.commands.demo.steps import show

    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # either stops its gateways
    with suppress(KeyboardInterrupt):
        run(show(stays=sys.stdin.isatty() and sys.stdout.isatty() if stay is None else stay))
