"""The demo's steps. Each figure that it prints comes from a real gateway, launched in a temporary home."""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from toolscore.authoring.running.workers import WorkerThreads
from toolscore.cli.installation import MODULE_COMMAND
from toolscore.cli.output import say
from toolscore.cli.tables import print_scores, print_search_results
from toolscore.client.address import Address
from toolscore.client.discovery import running_gateways
from toolscore.client.gateway_client import GatewayClient
from toolscore.common.errors import Failure
from toolscore.common.paths import remove_tree
from toolscore.common.ranking import model_files
from toolscore.common.text import count
from toolscore.protocol.messages import JsonObject, plain, texts_of
from toolscore.store.home import Home

QUERY = "convert celsius to fahrenheit"
RUN = "demo"
SERVERS = ("north", "south")
POLL_SECONDS = 0.05


class _DemoAgent:
    """An agent that finds and calls tools through the registry, and keeps each call with its result."""

    def __init__(self, gateway: GatewayClient) -> None:
        self.calls: list[tuple[str, JsonObject, JsonObject]] = []
        self._gateway = gateway

    async def call(self, tool: str, arguments: JsonObject) -> JsonObject:
        result = plain(await self._gateway.call_tool(tool, arguments, run=RUN))
        self.calls.append((tool, arguments, result))
        return result

    async def ranking(self) -> list[JsonObject]:
        return list((await self.call("registry_search", {"query": QUERY}))["structuredContent"]["tools"])

    async def convert(self, tool: str, celsius: int) -> JsonObject:
        return await self.call("registry_call", {"name": tool, "arguments": {"celsius": celsius}})

    async def call_and_watch(self, tool: str, times: int, expected_first: str) -> None:
        changed_at = None
        for number in range(1, times + 1):
            answer = " ".join(texts_of(await self.convert(tool, number)))
            if number <= 2:
                say(f"{tool}(celsius={number}): {answer}")
            ranking = await self.ranking()
            if ranking[0]["name"] == expected_first:
                changed_at = changed_at or number
        if changed_at is None:
            raise Failure(f"{expected_first} did not come first within {times} calls.")
        say(f"{expected_first} came first after {count(changed_at, 'call')}. After {times}, the same search gives:")
        print_search_results(ranking)


async def run_demo(*, stay: bool) -> None:
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="toolscore-demo-"))
        stack.callback(remove_tree, folder)  # on Windows this waits for the gateways' files to close
        tools = str(Path(__file__).with_name("tools.py"))
        servers = {name: {"python": tools, "options": {"brokenBy": str(folder / name)}} for name in SERVERS}
        manifest = {"mcpServers": {**servers, "registry": {"builtin": "registry"}}}
        (folder / "mcp_servers.json").write_text(json.dumps(manifest))
        _print_heading("1. Launch a gateway with two servers that do the same job")
        async with _launched(folder) as gateway:
            link = await gateway.login_link()
            say(f"Its dashboard, for as long as the demo runs: {link}\n")
            agent = _DemoAgent(gateway)
            await _break_and_repair(agent, gateway, folder)
            _print_heading(
                "5. Export the run, and replay it with no server (`toolscore export`, `toolscore launch --replay`)"
            )
            replay_folder = folder / "replay"
            replay_folder.mkdir()
            with (replay_folder / "run.jsonl").open("wb") as file:
                await gateway.admin.download(f"runs/{RUN}", file)
            async with _launched(replay_folder, "--replay", "run.jsonl") as replay:
                await _replay(agent, _DemoAgent(replay))
            say("\nFor your own tools: `toolscore launch`, then `toolscore scores`, `search` and `calls`.")
            if stay:
                say(f"\nAll of this is in the dashboard: {link}\nPress Enter or Ctrl-C to end the demo.")
                if not await WorkerThreads().run(sys.stdin.readline):
                    await asyncio.Event().wait()  # standard input has ended, so only a signal can end the demo


async def _break_and_repair(agent: _DemoAgent, gateway: GatewayClient, folder: Path) -> None:
    for celsius in range(10):
        for server in SERVERS:
            await agent.convert(f"{server}_convert", celsius)
    say(f'An agent calls each ten times, and searches for "{QUERY}":')
    ranking = await agent.ranking()
    print_search_results(ranking)
    first, second = ranking[:2]
    _print_heading(f"2. Break {first['server']}, so that every other call fails")
    (folder / first["server"]).touch()
    await agent.call_and_watch(first["name"], 20, second["name"])
    _print_heading("3. Ask why (`toolscore scores`)")
    print_scores([each for each in await gateway.admin.get("scores") if each["server"] in SERVERS])
    _print_heading(f"4. Mend {first['server']}")
    (folder / first["server"]).unlink()
    await agent.call_and_watch(first["name"], 40, first["name"])


async def _replay(live: _DemoAgent, replayed: _DemoAgent) -> None:
    for tool, arguments, _ in live.calls:
        await replayed.call(tool, arguments)
    same = sum(before == now for before, now in zip(live.calls, replayed.calls, strict=True))
    say(f"{same} of {len(live.calls)} answers are identical, the failures among them. A call that was never made gets:")
    say("\n".join(texts_of(await replayed.convert(f"{SERVERS[0]}_convert", 451))))
    if same != len(live.calls):
        raise Failure("The replay differs from the run.")


def _print_heading(title: str) -> None:
    say(f"\n{title}\n")


@asynccontextmanager
async def _launched(folder: Path, *flags: str) -> AsyncIterator[GatewayClient]:
    home = Home(folder / "home")
    log = folder / "gateway.log"
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TOOLSCORE_")}
    variables = {**inherited, "TOOLSCORE_HOME": str(home.path), model_files.VARIABLE: str(model_files.model_folder())}
    with log.open("wb") as output:
        command = [*MODULE_COMMAND, "launch", "--port", "0", *flags]
        process = await asyncio.create_subprocess_exec(
            *command, cwd=folder, env=variables, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        while not (running := running_gateways(home)):
            if process.returncode is not None:
                raise Failure(f"The demo's gateway did not start:\n{log.read_text('utf-8', 'replace')}")
            await asyncio.sleep(POLL_SECONDS)
        async with GatewayClient(Address(running[0].url, running[0].key, running[0].admin_token)) as gateway:
            yield gateway
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
