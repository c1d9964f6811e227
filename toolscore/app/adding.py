"""The registry's tools by which an agent gets more: finding, installing, creating and removing servers."""

import asyncio
import os
import re
from dataclasses import replace

from toolscore.gateway.approve import asking_client
from toolscore.gateway.call import Call
from toolscore.gateway.desk import Consent
from toolscore.kit.errors import Failure
from toolscore.kit.text import count
from toolscore.manifest.builtins import RegistryOptions
from toolscore.manifest.entries import literal_mistakes
from toolscore.manifest.published import LONGEST_LABEL, Recipe, choose_recipe, label_for
from toolscore.manifest.settings import server_prefix
from toolscore.protocol import stamps
from toolscore.protocol.messages import JsonObject, Result, structured
from toolscore.registry.likeness import summary_of
from toolscore.store.additions import Addition, Content
from toolscore.upstream.directory import Directory, summary
from toolscore.upstream.trial import DidNotStart

LONGEST_SOURCE = 64 * 1024  # bytes; it travels in one environment variable
MOST_SERVERS, MOST_TOOLS_SHOWN = 25, 50
_PLACE = re.compile(rf"\S*{re.escape(stamps.CREATED_FILE)}(?::(\d+))?")


async def find_servers(call: Call) -> Result:
    if not (query := call.arguments["query"].strip()):
        raise Failure("The query is empty. Name the product or the subject.")
    servers = await Directory(_options(call)).search(query, min(int(call.arguments.get("limit", 10)), MOST_SERVERS))
    note = {} if servers else {"note": "None matches. Only names are searched, so try a product's name."}
    return structured({"servers": [*map(summary, servers)], **note})


async def install(call: Call) -> Result:
    arguments, added, agent = call.arguments, call.hub.additions, call.view.principal
    server = await Directory(_options(call)).entry(arguments["name"].strip(), arguments.get("version"))
    label = _checked_label(arguments["as"]) if arguments.get("as") else await _free_label(call, server["name"])
    identity = server["name"], str(server.get("version"))
    if (under_way := added.under_way(agent, label)) and (under_way[0].origin, under_way[0].version) == identity:
        await asyncio.wait([under_way[1]])  # this is the repeat of a call that its client gave up on
    earlier = added.own(agent).get(label)
    if earlier and (earlier.origin, earlier.version) == identity and not arguments.keys() & {"values", "from"}:
        return _now_served(call, label)
    await added.check_name(agent, label)
    recipe, values = choose_recipe(server, arguments.get("from")), arguments.get("values", {})
    _check_values(recipe, values)
    if isinstance(consent := await _consent(call, server, label, recipe, values), dict):
        return consent
    secrets = call.hub.store.approvals.secrets_in(*consent)
    call.hub.recorder.hide(secrets.values())
    # An upgrade keeps its files.
    key = earlier.id if earlier and earlier.origin == server["name"] else os.urandom(8).hex()
    try:
        await added.add(
            Addition(key, agent, label, Content(_entry(recipe, values | secrets), "", [*secrets.values()]), *identity)
        )
    except DidNotStart as failure:
        advice = (
            "needs a login. Ask the user for `toolscore install`, and then `toolscore login`."
            if failure.needs_login
            else failure
        )
        raise Failure(f"Nothing was installed: {server['name']} {advice}") from None
    return _now_served(call, label)


async def create(call: Call) -> Result:
    label, agent = _checked_label(call.arguments["name"]), call.view.principal
    source = re.sub(r"\r\n?", "\n", call.arguments["source"].removeprefix("\ufeff")).encode(errors="replace").decode()
    if len(source.encode()) > LONGEST_SOURCE:
        raise Failure(f"The source is larger than {LONGEST_SOURCE // 1024} KB. Split it into several servers.")
    await call.hub.additions.check_name(agent, label)
    if (earlier := call.hub.additions.own(agent).get(label)) and earlier.origin:
        raise Failure(f'"{label}" is a server that you installed. Choose another name, or remove it first.')
    entry = {"python": stamps.CREATED_FILE, "sandbox": True, "scope": "workspace"}
    try:
        await call.hub.additions.add(Addition(os.urandom(8).hex(), agent, label, Content(entry, source or "\n")))
    except DidNotStart as failure:
        outcome = "The earlier version is still served." if earlier else "Nothing was created."
        raise Failure(f"{_with_lines(str(failure), source)}\n{outcome}") from None
    return _now_served(call, label)


async def remove(call: Call) -> Result:
    await call.hub.additions.follow()
    own, label = call.hub.additions.own(call.view.principal), server_prefix(call.arguments["name"])
    if not (
        found := own.get(label) or next((each for each in own.values() if each.origin == call.arguments["name"]), None)
    ):
        raise Failure(f'You have added no server "{label[:100]}". Yours: {", ".join(own) or "none"}.')
    await call.hub.additions.remove(found)
    return {"content": [{"type": "text", "text": f'Removed "{found.label}".'}]}


def _options(call: Call) -> RegistryOptions:
    return RegistryOptions.model_validate(call.tool.server.entry.settings.options, by_name=True)


def _checked_label(name: str) -> str:
    if not re.fullmatch(rf"[A-Za-z][A-Za-z0-9_-]{{0,{LONGEST_LABEL - 1}}}", name := name.strip().removesuffix(".py")):
        raise Failure(f"A server's name is a letter, and then up to {LONGEST_LABEL - 1} letters, digits, - and _.")
    return server_prefix(name)


async def _free_label(call: Call, name: str) -> str:
    """The one that it already has; or the usual one, numbered if that is taken."""
    own, usual = call.hub.additions.own(call.view.principal), label_for(name)
    if same := next((label for label, each in own.items() if each.origin == name), None):
        return same
    seen = {each.label.lower() for each in call.hub.fleet.servers.values() if call.view.policy.knows_of(each)}
    taken = seen | {*own} | {name.lower() for name in call.hub.fleet.disabled}
    return next(
        each
        for number in range(1, len(taken) + 2)
        if (each := usual if number == 1 else f"{usual}{number}") not in taken
    )


def _check_values(recipe: Recipe, values: dict[str, str]) -> None:
    for name, value in values.items():
        if objection := recipe.objection(name, value):
            raise Failure(objection)
        if recipe.inputs[name].is_secret:
            raise Failure(f"{name} is a secret. Leave it out: the person who approves is asked for it.")
    if lacking := {
        name: each
        for name, each in recipe.inputs.items()
        if each.is_required and not each.is_secret and name not in values
    }:
        wanted = "; ".join(each.described(name) for name, each in lacking.items())
        raise Failure(f'It needs these in "values": {wanted}.')


def _entry(recipe: Recipe, values: dict[str, str]) -> JsonObject:
    entry = recipe.entry(values) | ({} if recipe.way == "remote" else {"sandbox": True})
    if mistakes := literal_mistakes(entry):
        raise Failure(f"It cannot be installed: {' '.join(mistakes)}")
    return entry


async def _consent(
    call: Call, server: JsonObject, label: str, recipe: Recipe, values: dict[str, str]
) -> Consent | Result:
    """A person approves what would run, so an entry that changes meanwhile needs approval again."""
    secrets = {name: each for name, each in recipe.inputs.items() if each.is_secret}
    runs = _entry(recipe, values | {name: f"<{name}>" for name in secrets})
    needs_secret = any(each.is_required for each in secrets.values())
    if not (_options(call).approve_installs or needs_secret or call.view.policy.asks(call.tool)):
        return Consent("", "")
    is_unconfined = recipe.way != "remote" and call.hub.workspaces.provider.manifest.sandbox.backend == "none"
    earlier = call.hub.additions.own(call.view.principal).get(label)
    plan = {
        **{
            key: value
            for key, value in summary(server).items()
            if key in ("name", "version", "description", "deprecated")
        },
        "as": label,
        "replaces": earlier and " ".join(filter(None, [earlier.origin or "a server that it wrote", earlier.version])),
        "runs": {key: value for key, value in runs.items() if key != "startTimeout"},
        "warning": "The sandbox is off, so this would run unprotected on the gateway's machine." * is_unconfined,
        "leftOut": recipe.left_out,
        "secrets": {
            name: {"description": each.description, "required": each.is_required} for name, each in secrets.items()
        },
    }
    shown = replace(call, arguments={key: value for key, value in plan.items() if value})
    return await call.hub.desk.consult(shown, "install", None if needs_secret else asking_client(shown))


def _now_served(call: Call, label: str) -> Result:
    name = f"{label}@{call.view.principal}"
    tools = [tool for tool in call.view.whole.table.values() if tool.server.name == name and not tool.withheld]
    listed = [{"name": tool.name, "description": summary_of(tool)} for tool in tools[:MOST_TOOLS_SHOWN]]
    more = {"note": f"It has {count(len(tools), 'tool')}. Search finds the others."} if len(tools) > len(listed) else {}
    return structured({"server": label, "tools": listed, **more})


def _with_lines(reason: str, source: str) -> str:
    lines = source.split("\n")
    numbers = [
        int(number) for number in dict.fromkeys(_PLACE.findall(reason)) if number and 0 < int(number) <= len(lines)
    ]
    text = _PLACE.sub(lambda place: f"line {place[1]}" if place[1] else "The source", reason)
    text = (
        re.sub(r"^cannot (load|start): ", "", text) if _PLACE.search(reason) or not text[:1].islower() else f"It {text}"
    )
    return "\n".join([text, *(f"{number:>4} | {lines[number - 1][:200]}" for number in numbers[:10])])
