"""`toolscore status`."""

from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import open_gateway
from toolscore.cli.options import AsJson, Manifests, sources_of
from toolscore.cli.output import indented, print_json, say, warn
from toolscore.cli.tables import print_servers, server_problems
from toolscore.common.text import count
from toolscore.protocol.messages import JsonObject
from toolscore.store.home import Home

_UNTRIED = ("idle", "running")


@in_event_loop
async def status(manifests: Manifests = None, as_json: AsJson = False) -> None:
    """Show the state of each server, and why a server is failing."""
    async with open_gateway(manifests) as gateway:
        statuses = await gateway.admin.get("servers")
        manifest = await gateway.admin.get("manifest")
        records = await gateway.admin.get("records")
    if as_json:
        print_json(statuses)
    else:
        if gateway.is_in_process:
            say(f"No gateway is running for {sources_of(manifests, Home.locate())}.")
            say("`toolscore launch` starts one; `toolscore doctor` tries each server.")
            # These two states describe this command's own gateway, and would pass for a sign that a server works.
            statuses = [each | {"state": "not started"} if each["state"] in _UNTRIED else each for each in statuses]
        else:
            say(f"Serving at {gateway.url}/mcp")
        _print_statuses(statuses)
    _print_warnings(manifest, records)


def _print_statuses(statuses: list[JsonObject]) -> None:
    if statuses:
        say()
        print_servers(statuses)
    for problem in server_problems(statuses):
        say(f"\n{problem}")
    for server in statuses:
        for tool, lines in server["changes"].items():
            say("\n" + indented("\n".join([f"{server['name']}: {tool} (- pinned, + offered now)", *lines])))


def _print_warnings(manifest: JsonObject, records: JsonObject) -> None:
    for warning in manifest["warnings"]:
        warn(warning)
    if rejected := manifest["rejectedEdit"]:
        warn(indented("\n".join(["The last edit was not applied; the manifest before it is serving.", *rejected])))
    if records["trouble"]:
        warn(f"The records of {count(records['unsaved'], 'call')} wait in memory. {records['trouble']}")
    if records["lost"]:
        warn(f"The records of {count(records['lost'], 'call')} were dropped while the store could not be used.")
