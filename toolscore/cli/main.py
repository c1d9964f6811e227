"""The entry point, which is the one place where errors become messages and exit statuses."""

import atexit
import gc
import logging
import os
import sys

from toolscore.cli.output import TerminalLogHandler, warn
from toolscore.common.errors import Failure, is_broken_pipe


def main() -> None:
    # Imports make little garbage, so collecting during them, and at the exit, only slows a command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from toolscore.cli.command_tree import build_app

    arguments, debug = _take_debug_flag(sys.argv[1:])
    _set_up_output(debug=debug)
    try:
        app = build_app(arguments[0] if arguments else None)
        app(arguments, prog_name="toolscore")
    except Exception as error:
        if is_broken_pipe(error):  # as in `toolscore logs x | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return
        if debug:
            raise
        warn(_describe(error))
        sys.exit(error.exit_status if isinstance(error, Failure) else 1)


def _take_debug_flag(arguments: list[str]) -> tuple[list[str], bool]:
    """`--debug` may stand anywhere before a `--`. Returns the other arguments, and whether it was there."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    others = [word for word in arguments[:end] if word != "--debug"]
    return others + arguments[end:], len(others) < end


def _set_up_output(*, debug: bool) -> None:
    # On Windows a pipe or a file would get a legacy encoding, and a key that is printed would end in a return.
    as_elsewhere = {"encoding": "utf-8", "newline": "\n"} if sys.platform == "win32" else {}
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace", line_buffering=True, **as_elsewhere)
    logging.basicConfig(level=logging.ERROR, handlers=[TerminalLogHandler(shows_tracebacks=debug)])
    logging.getLogger("toolscore").setLevel(logging.DEBUG if debug else logging.INFO)


def _describe(error: Exception) -> str:
    if isinstance(error, Failure):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"Unexpected error: {type(error).__name__}: {error}. Run it again with --debug for the details."
