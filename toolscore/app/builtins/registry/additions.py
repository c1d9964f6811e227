"""The registry's tools with which an agent finds, installs, creates and removes servers of its own."""

import asyncio
import itertools
import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from toolscore.common.errors import Failure
from toolscore.common.text import count
from toolscore.common.threads import in_thread
from toolscore.gateway.approval_queue import ApprovalQueue, Consent
from toolscore.gateway.call import Call
from toolscore.manifest.schema.builtins import RegistryOptions
from toolscore.manifest.schema.server import server_prefix
from toolscore.protocol import meta_keys
from toolscore.protocol.messages import JsonObject, Result, structured
from toolscore.records.recorder import Recorder
from toolscore.registry.search.similarity import summary_of
from toolscore.sandbox.factory import SandboxFactory
from toolscore.store.additions import Addition, AdditionContent
from toolscore.store.approvals import ApprovalStore
from toolscore.upstream.agent_servers.dry_run import DidNotStart
from toolscore.upstream.agent_servers.launch_options import (
    MAX_LABEL_LENGTH,
    LaunchOption,
    choose_launch_option,
    label_for,
)
from toolscore.upstream.agent_servers.service import AgentServers
from toolscore.upstream.kinds import SERVER_SCHEMA
from toolscore.upstream.manager import ServerManager

if TYPE_CHECKING:
    from toolscore.upstream.agent_servers.registry_client import McpRegistryClient

MAX_SOURCE_BYTES = 64 * 1024  # the source travels in one environment variable
MAX_SERVERS_FOUND = 25
MAX_TOOLS_SHOWN = 50
_SOURCE_LOCATION = re.compile(rf"\S*{re.escape(meta_keys.CREATED_FILE)}(?::(\d+))?")


class AdditionTools:
    """The handlers of `find_servers`, `install`, `create` and `remove`."""

    def __init__(
        self,
        added_servers: AgentServers,
        servers: ServerManager,
        sandboxes: SandboxFactory,
        approval_queue: ApprovalQueue,
        approvals: ApprovalStore,
        recorder: Recorder,
    ) -> None:
        self._added = added_servers
        self._servers = servers
        self._sandboxes = sandboxes
        self._approval_queue = approval_queue
        self._approvals = approvals
        self._recorder = recorder

    async def find_servers(self, call: Call) -> Result:
        query = call.arguments["query"].strip()
        if not query:
            raise Failure("The query is empty. Name the product or the subject.")
        client = await _registry_client(call)
        found = await client.search(query, min(int(call.arguments.get("limit", 10)), MAX_SERVERS_FOUND))
        answer: JsonObject = {"servers": [_summary(each) for each in found.servers]}
        if not found.servers:
            answer["note"] = "None matches. Only names are searched, so try a product's name."
        elif not found.is_complete:
            answer["note"] = "Too many names match to read them all. If none of these fits, use a rarer word."
        return structured(answer)

    async def install(self, call: Call) -> Result:
        arguments, agent = call.arguments, call.view.agent
        client = await _registry_client(call)
        published = await client.entry(arguments["name"].strip(), arguments.get("version"))
        origin, version = published["name"], str(published.get("version"))
        label = _checked_label(arguments["as"]) if arguments.get("as") else self._free_label(call, origin)
        if in_progress := self._added.in_progress(agent, label):
            addition, task = in_progress
            if (addition.origin, addition.version) == (origin, version):
                await asyncio.wait([task])  # this call repeats one that its client gave up on
        earlier = self._added.of_agent(agent).get(label)
        is_installed = earlier and (earlier.origin, earlier.version) == (origin, version)
        if is_installed and not arguments.keys() & {"values", "from"}:
            return _describe_added(call, label)

        await self._added.check_name(agent, label)
        option = choose_launch_option(published, arguments.get("from"))
        values = arguments.get("values", {})
        _check_values(option, values)
        consent = await self._ask_for_approval(call, published, label, option, values)
        if not isinstance(consent, Consent):
            return consent
        secrets = self._approvals.secrets_in(consent.request_id, consent.reply)
        self._recorder.add_secrets(secrets.values())

        is_upgrade = earlier and earlier.origin == origin
        addition_id = earlier.id if earlier and is_upgrade else os.urandom(8).hex()  # the same id keeps its files
        content = AdditionContent(_manifest_entry(option, values | secrets), "", list(secrets.values()))
        try:
            await self._added.add(Addition(addition_id, agent, label, content, origin, version))
        except DidNotStart as failure:
            reason = str(failure)
            if failure.needs_login:
                reason = "needs a login. Ask the user for `toolscore install`, and then `toolscore login`."
            raise Failure(f"Nothing was installed: {origin} {reason}") from None
        return _describe_added(call, label)

    async def create(self, call: Call) -> Result:
        label, agent = _checked_label(call.arguments["name"]), call.view.agent
        source = re.sub(r"\r\n?", "\n", call.arguments["source"].removeprefix("\ufeff"))
        source = source.encode(errors="replace").decode()  # a lone surrogate cannot be stored
        if len(source.encode()) > MAX_SOURCE_BYTES:
            raise Failure(f"The source is larger than {MAX_SOURCE_BYTES // 1024} KB. Split it into several servers.")
        await self._added.check_name(agent, label)
        earlier = self._added.of_agent(agent).get(label)
        if earlier and earlier.origin:
            raise Failure(f'"{label}" is a server that you installed. Choose another name, or remove it first.')
        entry = {"python": meta_keys.CREATED_FILE, "sandbox": True, "scope": "workspace"}
        try:
            await self._added.add(Addition(os.urandom(8).hex(), agent, label, AdditionContent(entry, source or "\n")))
        except DidNotStart as failure:
            outcome = "The earlier version is still served." if earlier else "Nothing was created."
            raise Failure(f"{_with_source_lines(str(failure), source)}\n{outcome}") from None
        return _describe_added(call, label)

    async def remove(self, call: Call) -> Result:
        await self._added.refresh()
        name, own = call.arguments["name"], self._added.of_agent(call.view.agent)
        label = server_prefix(name)
        found = own.get(label) or next((each for each in own.values() if each.origin == name), None)
        if not found:
            raise Failure(f'You have added no server "{label[:100]}". Yours: {", ".join(own) or "none"}.')
        await self._added.remove(found)
        return {"content": [{"type": "text", "text": f'Removed "{found.label}".'}]}

    def _free_label(self, call: Call, origin: str) -> str:
        """The label that this server is already installed under, or else the usual one, numbered if that is taken."""
        own = self._added.of_agent(call.view.agent)
        if same := next((label for label, each in own.items() if each.origin == origin), None):
            return same
        visible = {each.label.lower() for each in self._servers.by_name.values() if call.view.policy.knows_of(each)}
        taken = visible | set(own) | {name.lower() for name in self._servers.disabled}
        usual = label_for(origin)
        numbered = (f"{usual}{number}" for number in itertools.count(2))
        return next(each for each in itertools.chain([usual], numbered) if each not in taken)

    async def _ask_for_approval(
        self, call: Call, published: JsonObject, label: str, option: LaunchOption, values: dict[str, str]
    ) -> Consent | Result:
        """A person approves what would run, so a registry entry that changes meanwhile needs approval again."""
        secrets = {name: each for name, each in option.inputs.items() if each.is_secret}
        entry = _manifest_entry(option, values | {name: f"<{name}>" for name in secrets})
        needs_secret = any(each.is_required for each in secrets.values())
        if not (_options(call).approve_installs or needs_secret or call.view.policy.needs_approval(call.tool)):
            return Consent("", "")
        about = ("name", "version", "description", "deprecated")
        plan = {key: value for key, value in _summary(published).items() if key in about}
        plan["as"] = label
        if earlier := self._added.of_agent(call.view.agent).get(label):
            plan["replaces"] = f"{earlier.origin or 'a server that it wrote'} {earlier.version or ''}".strip()
        plan["runs"] = {key: value for key, value in entry.items() if key != "startTimeout"}
        if option.package_type != "remote" and self._sandboxes.manifest.sandbox.backend == "none":
            plan["warning"] = "The sandbox is off, so this would run unprotected on the gateway's machine."
        plan["leftOut"] = option.left_out
        plan["secrets"] = {
            name: {"description": each.description, "required": each.is_required} for name, each in secrets.items()
        }
        shown = replace(call, arguments={key: value for key, value in plan.items() if value})
        dialog = None if needs_secret else self._approval_queue.approval_dialog(shown)
        return await self._approval_queue.ask(shown, "install", dialog)


def _options(call: Call) -> RegistryOptions:
    return RegistryOptions.model_validate(call.tool.server.entry.settings.tool_options, by_name=True)


async def _registry_client(call: Call) -> "McpRegistryClient":
    def load() -> "McpRegistryClient":
        from toolscore.upstream.agent_servers.registry_client import McpRegistryClient

        return McpRegistryClient(_options(call))

    return await in_thread(load)  # the HTTP client is slow to import, and most gateways never need it


def _summary(published: JsonObject) -> JsonObject:
    from toolscore.upstream.agent_servers.registry_client import summarize_server

    return summarize_server(published)


def _checked_label(name: str) -> str:
    name = name.strip().removesuffix(".py")
    if not re.fullmatch(rf"[A-Za-z][A-Za-z0-9_-]{{0,{MAX_LABEL_LENGTH - 1}}}", name):
        raise Failure(f"A server's name is a letter, and then up to {MAX_LABEL_LENGTH - 1} letters, digits, - and _.")
    return server_prefix(name)


def _check_values(option: LaunchOption, values: dict[str, str]) -> None:
    for name, value in values.items():
        if objection := option.check_value(name, value):
            raise Failure(objection)
        if option.inputs[name].is_secret:
            raise Failure(f"{name} is a secret. Leave it out: the person who approves is asked for it.")
    missing = [
        each.describe(name)
        for name, each in option.inputs.items()
        if each.is_required and not each.is_secret and name not in values
    ]
    if missing:
        raise Failure(f'It needs these in "values": {"; ".join(missing)}.')


def _manifest_entry(option: LaunchOption, values: dict[str, str]) -> JsonObject:
    entry = option.entry(values)
    if option.package_type != "remote":
        entry = {**entry, "sandbox": True}
    if mistakes := SERVER_SCHEMA.check_literal(entry):
        raise Failure(f"It cannot be installed: {' '.join(mistakes)}")
    return entry


def _describe_added(call: Call, label: str) -> Result:
    server_name = f"{label}@{call.view.agent}"
    visible = call.view.with_all_servers().tools.values()
    tools = [tool for tool in visible if tool.server.name == server_name and tool.is_shown_to_model]
    listed = [{"name": tool.name, "description": summary_of(tool)} for tool in tools[:MAX_TOOLS_SHOWN]]
    description = {"server": label, "tools": listed}
    if len(tools) > len(listed):
        description["note"] = f"It has {count(len(tools), 'tool')}. Search finds the others."
    return structured(description)


def _with_source_lines(reason: str, source: str) -> str:
    """The reason with "line N" in place of our temporary file's name, followed by those lines of the source."""
    text = _SOURCE_LOCATION.sub(lambda found: f"line {found[1]}" if found[1] else "The source", reason)
    if _SOURCE_LOCATION.search(reason) or not text[:1].islower():
        text = re.sub(r"^cannot (load|start): ", "", text)
    else:
        text = f"It {text}"
    lines = source.split("\n")
    mentioned = [int(number) for number in dict.fromkeys(_SOURCE_LOCATION.findall(reason)) if number]
    quoted = [f"{number:>4} | {lines[number - 1][:200]}" for number in mentioned if 0 < number <= len(lines)]
    return "\n".join([text, *quoted[:10]])
