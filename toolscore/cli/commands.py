"""The command tree."""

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
