"""`toolscore tasks list`."""

import msgspec

from toolscore.cli.commands.tasks.shared import open_toolbox
from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import local_time, print_json, print_table, say


@in_event_loop
async def list_tasks(manifests: Manifests = None, as_json: AsJson = False) -> None:
    """List the tasks."""
    async with open_toolbox(manifests, long_running=False) as toolbox:
        tasks = list(reversed(await toolbox.tasks()))
    if as_json:
        print_json(msgspec.to_builtins(tasks))
    elif tasks:
        rows = [(task.id, local_time(task.created), task.state, task.input[:300]) for task in tasks]
        print_table(("id", "started", "state", "task"), rows)
    else:
        say('There are no tasks yet. `toolscore tasks run "..."` starts one.')
