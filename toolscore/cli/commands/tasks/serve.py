"""`toolscore tasks serve`."""

import asyncio
import os
from typing import Annotated

import typer

from toolscore.cli.commands.tasks.task_source import SkipUnsupported, TaskSource, load_tasks
from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import open_gateway
from toolscore.cli.options import Manifests
from toolscore.cli.output import warn
from toolscore.common.addresses import is_loopback
from toolscore.common.errors import UsageError
from toolscore.common.text import count

KEY_VARIABLE = "TOOLSCORE_OPENENV_KEY"


@in_event_loop
async def serve(
    file: TaskSource,
    manifests: Manifests = None,
    host: Annotated[
        str, typer.Option(help=f"Listen on this address. Any other than loopback needs {KEY_VARIABLE}.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Listen on this port, or with 0 on any free one.")] = 8000,
    max_steps: Annotated[
        int | None, typer.Option(min=1, help="Finish an episode, and judge it, after this many tool calls.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Accept requests that are sent to this host name too.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Let web pages from this origin open sessions.")
    ] = None,
    skip_unsupported: SkipUnsupported = False,
) -> None:
    """Serve the tasks of a file as an OpenEnv environment."""
    from toolscore.app.http_server import bind, url_of
    from toolscore.app.launch import on_signal
    from toolscore.app.openenv.server import OpenEnvApp
    from toolscore.app.openenv.session import Environment
    from toolscore.process.open_files import raise_open_file_limit
    from toolscore.web.host_check import HostOriginCheck

    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    if not (key or is_loopback(host)):
        raise UsageError(f"On {host} anyone could call your tools. Set {KEY_VARIABLE} to a key that clients must send.")
    tasks = load_tasks(file, skip_unsupported)
    raise_open_file_limit()
    with bind(host, port) as listening:
        async with open_gateway(manifests, long_running=True) as gateway:
            await gateway.rest.get("tools")  # so that a wrong address or key is reported now
            host_check = HostOriginCheck(host, allow_host or (), allow_origin or ())
            app = OpenEnvApp(Environment(gateway, tasks, max_steps, warn), file.resolve().stem, host_check, key)
            stopping = asyncio.Event()
            on_signal(stopping.set)
            async with app.serving(listening):
                warn(f"Serving {count(len(tasks), 'task')} to OpenEnv clients at {url_of(listening)}")
                await stopping.wait()
