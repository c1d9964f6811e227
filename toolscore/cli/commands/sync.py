"""`sync`."""

from typing import Annotated

import typer

from toolscore.cli.event_loop import run
from toolscore.cli.options import Manifests, refuse_if_remote, sources_of
from toolscore.cli.output import hide_server_notices, say, warn
from toolscore.cli.tables import server_problems
from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import count
from toolscore.manifest.errors import ManifestError
from toolscore.store.home import Home


def sync(
    manifests: Manifests = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing; exit 1 if the file is out of date.")] = False,
) -> None:
    """Write what every server offers to mcp_tools.json."""
    from toolscore.app.survey import survey
    from toolscore.manifest.loader import load
    from toolscore.manifest.lockfile import differences, render_lock
    from toolscore.store.store import Store
    from toolscore.upstream.kinds import SERVER_SCHEMA

    refuse_if_remote()
    hide_server_notices()
    home = Home.locate()
    sources = sources_of(manifests, home)
    if (path := sources.lock_path) is None:
        raise UsageError("There is no manifest here to sync. Name one with -c, or write one with `toolscore init`.")
    with Store(home) as store:
        manifest = load(sources, SERVER_SCHEMA, home.path, store.secrets.get).checked()
        found = run(survey(sources, store, manifest))
    try:
        locked, is_usable = manifest.read_lock(path), path.exists()
    except ManifestError as error:
        if check or path in manifest.trust.unaccepted:
            raise Failure(str(error)) from None
        locked, is_usable = {}, False
    # A server that is down or disabled today keeps what was known of it.
    offers = {**{name: offer for name, offer in locked.items() if name in manifest.servers}, **found.definitions}
    changes = differences(locked, offers)
    for line in changes:
        say(line)
    for problem in server_problems(found.statuses):
        warn(problem)
    size = f"{count(len(offers), 'server')}, {count(sum(len(each.tools) for each in offers.values()), 'tool')}"
    if changes or not is_usable:
        if check:
            raise Failure(f"{path} is {'out of date' if path.exists() else 'missing'}. Run `toolscore sync`.")
        manifest.trust.write(path, render_lock(offers).encode())
        say(f"Wrote {path}: {size}.")
    elif not found.unreachable:
        say(f"{path} is up to date: {size}.")
    if found.unreachable:
        raise Failure(f"Not synced: {', '.join(found.unreachable)}. `toolscore logs SERVER` has more.")
