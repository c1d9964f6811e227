"""How each server is doing, as `toolscore status` and the management route report it."""

from toolscore.gateway.hub import Hub
from toolscore.kit.errors import Failure
from toolscore.kit.text import did_you_mean
from toolscore.manifest.agents import agent_name
from toolscore.protocol.messages import JsonObject
from toolscore.registry.names import may_be_of
from toolscore.registry.shelf import Shelf
from toolscore.store.home import DEFAULT_AGENT
from toolscore.upstream.instance import State
from toolscore.upstream.stdio import StdioTransport


def server_statuses(hub: Hub) -> list[JsonObject]:
    enabled = [_status(shelf, hub) for shelf in hub.catalog.shelves.values() if shelf.server.entry.implied is None]
    return enabled + [_row(name, entry.kind, State.DISABLED) for name, entry in hub.fleet.disabled.items()]


def manifest_warnings(hub: Hub) -> list[str]:
    """Where it may protect less than its author thinks. This blocks."""
    agents, manifest = [DEFAULT_AGENT], hub.workspaces.provider.manifest
    try:
        agents += [each.name for each in hub.store.agents.list()]
    except Failure as failure:
        return [str(failure)]
    without_policy = set(agents) - set(map(agent_name, hub.policies.written))
    strangers = [
        f"agents.{name}: there is no such agent.{hint or ' `toolscore agents add` makes one.'}"
        for name in hub.policies.written
        if name != "*" and agent_name(name) not in agents
        if (hint := did_you_mean(name, without_policy)) or not manifest.settings.jwt
    ]
    unpinned = [
        f"{name} is not in mcp_tools.json, so its tools are not pinned. `toolscore sync` adds it."
        for name in hub.unpinned
    ]
    return strangers + hub.policies.warnings(hub.catalog) + unpinned


def _row(name: str, kind: str, state: State) -> JsonObject:
    blank: JsonObject = {"tools": None, "prompts": None, "eras": [], "pids": [], "restarts": 0, "error": None}
    return {"name": name, "kind": kind, "state": state.value, **blank, "warnings": [], "changes": {}, "inner": False}


def _status(shelf: Shelf, hub: Hub) -> JsonObject:
    server = shelf.server
    instances, known = list(server.pool), server.listing.offer is not None
    clients = [each.client for each in instances if each.client]
    transports = [client.channel.transport for client in clients]
    states = {each.state for each in instances} | {State.STARTING if server.is_changing and not clients else State.IDLE}
    warnings = [*server.listing.problems, *shelf.warnings, *_missing_fallbacks(shelf, hub), *_open_circuits(shelf, hub)]
    states |= {State.RUNNING} if server.is_inner else set()
    return {
        **_row(server.name, server.entry.kind, next(state for state in State if state in states)),
        "tools": sum(not tool.withheld for tool in shelf.tools.values()) if known else None,
        "prompts": len(shelf.prompts) if known else None,
        "eras": sorted({client.era.value for client in clients}),
        "pids": [each.child.pid for each in transports if isinstance(each, StdioTransport) and each.child.pid],
        "restarts": sum(each.restart_count for each in instances),
        "error": server.entry.redact(str(fault)) if (fault := server.fault) else None,
        "warnings": [server.entry.redact(each) for each in warnings],
        "changes": server.listing.changes,
        "inner": server.is_inner,
    }


def _missing_fallbacks(shelf: Shelf, hub: Hub) -> list[str]:
    known = hub.catalog.tools
    return [
        f'the fallback of "{own}" is "{name}", and there is no such tool.{did_you_mean(name, known)}'
        for own, tool in shelf.tools.items()
        for name in tool.fallbacks
        if name not in known and name not in shelf.tools
        if not any(may_be_of(each.name, name) and each.listing.offer is None for each in hub.fleet.servers.values())
    ]


def _open_circuits(shelf: Shelf, hub: Hub) -> list[str]:
    return [
        f"its circuit is open for {caller}, after faults in {', '.join(circuit.faults)}."
        for (server, caller), circuit in hub.circuits.items()
        if server is shelf.server and circuit.rest
    ]
