"""The command tree, and the one place where errors become messages and exit statuses."""

import atexit
import gc
import logging
import os
import sys
from typing import Annotated

import typer

from toolscore import __version__
from toolscore.cli import (
    accepting,
    additions,
    agents,
    approvals,
    connecting,
    copying,
    dashboard,
    demo,
    doctor,
    importing,
    inspecting,
    installing,
    launching,
    logging_in,
    pools,
    ranking,
    records,
    secrets,
    servers,
    setting_up,
    syncing,
    tasks,
    tools,
    verifying,
    workspaces,
)
from toolscore.cli.output import Notices, warn
from toolscore.kit.errors import Failure

app = typer.Typer(
    help="An agent's whole toolbox behind one MCP endpoint.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    *(launching.launch, servers.init, servers.add, servers.remove, installing.install, syncing.sync),
    *(inspecting.status, inspecting.logs, tools.tools, tools.call, ranking.search, ranking.scores),
    *(records.calls, records.runs, records.export, verifying.verify, demo.demo, dashboard.dashboard),
    *(connecting.connect, setting_up.setup, doctor.doctor, logging_in.login, accepting.accept, copying.copy_home),
):
    # So that `add` can point out a forgotten `--` itself.
    app.command(context_settings={"ignore_unknown_options": command is servers.add})(command)
app.command("import")(importing.import_servers)
app.add_typer(additions.app, name="additions")
app.add_typer(agents.app, name="agents")
app.add_typer(approvals.app, name="approvals")
app.add_typer(secrets.app, name="secrets")
tasks.app.command("eval")(pools.evaluate)
tasks.app.command()(pools.synthesize)
app.add_typer(tasks.app, name="tasks")
app.add_typer(workspaces.app, name="workspaces")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"toolscore {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks. Any command takes it.")] = False,
) -> None:
    pass


def main() -> None:
    # Imports make little garbage, so collecting during them, and at the exit, only slows a command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    arguments = sys.argv[1:]
    end = arguments.index("--") if "--" in arguments else len(arguments)
    debug = "--debug" in arguments[:end]
    arguments[:end] = [word for word in arguments[:end] if word != "--debug"]
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace", line_buffering=True)
    logging.basicConfig(level=logging.ERROR, handlers=[Notices(debug)])
    logging.getLogger("toolscore").setLevel(logging.DEBUG if debug else logging.INFO)
    try:
        app(arguments, prog_name="toolscore")
    except BrokenPipeError:  # as in `toolscore logs x | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if debug:
            raise
        warn(_describe(error))
        sys.exit(error.exit_status if isinstance(error, Failure) else 1)


def _describe(error: Exception) -> str:
    if isinstance(error, Failure):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"Unexpected error: {type(error).__name__}: {error}. Run it again with --debug for the details."
