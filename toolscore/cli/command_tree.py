"""The command tree."""

from typing import Annotated

import typer

from toolscore import __version__
from toolscore.cli.commands import (
    accept,
    add,
    additions,
    agents,
    approvals,
    calls,
    connect,
    copy_home,
    dashboard,
    doctor,
    import_servers,
    install,
    login,
    scores,
    secrets,
    setup,
    status,
    sync,
    tools,
    verify,
    workspaces,
)
from toolscore.cli.commands.demo.command import demo
from toolscore.cli.commands.launch.command import launch
from toolscore.cli.commands.tasks import evaluate, run

app = typer.Typer(
    help="An agent's whole toolbox behind one MCP endpoint.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    *(launch, add.init, add.add, add.remove, install.install, sync.sync),
    *(status.status, status.logs, tools.tools, tools.call, scores.search, scores.scores),
    *(calls.calls, calls.runs, calls.export, verify.verify, demo, dashboard.dashboard),
    *(connect.connect, setup.setup, doctor.doctor, login.login, accept.accept, copy_home.copy_home),
):
    # So that `add` can point out a forgotten `--` itself.
    app.command(context_settings={"ignore_unknown_options": command is add.add})(command)
app.command("import")(import_servers.import_servers)
app.add_typer(additions.app, name="additions")
app.add_typer(agents.app, name="agents")
app.add_typer(approvals.app, name="approvals")
app.add_typer(secrets.app, name="secrets")
run.app.command("eval")(evaluate.evaluate)
run.app.command()(evaluate.synthesize)
app.add_typer(run.app, name="tasks")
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
