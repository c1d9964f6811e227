"""How often the gateway is right about who caused a real server's failure.

Each set of servers has a file of steps. A call is `[cause, tool, arguments, reply?]`, where the cause is `ok`, `caller`
or `tool`, and `reply` is what the mock API answers. With the cause `api`, the call is made once with that reply, and
once for each way in which the API can fail. A step that is text is a shell command, or stops the databases.
The servers run in a network namespace that has only loopback, which takes root.
"""

import argparse
import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from string import Template

import yaml

from benchmarks.outcomes import servers
from benchmarks.outcomes.back_ends import API_FAILURES, MockApi, Redis
from benchmarks.outcomes.cost import print_cost
from tests.support.externals import postgres_programs
from tests.support.postgres import Postgres
from toolscore import Gateway, ToolError

SETS = ("tuning", "held_out", "held_out_2", "held_out_3")
CAUSES = {"ok": "ok", "caller_error": "caller", "bad_arguments": "caller", "tool_error": "tool", "server_fault": "tool"}


class Trial:
    """Makes one server's calls through a gateway of its own, and pairs each call's cause with the gateway's record."""

    def __init__(self, name: str, scratch: Path, api: MockApi, postgres: Postgres, redis: Redis) -> None:
        self._name, self._api, self._databases = name, api, (postgres, redis)
        self._folder, self._home = scratch / name / "work", scratch / name
        self._variables = {
            "DIR": str(self._folder),
            "HOME": str(self._home),
            "PYTHON": sys.executable,
            "API": f"http://127.0.0.1:{api.port}",
            "API_PORT": str(api.port),
            "POSTGRES": postgres.new_database(),
            "REDIS": f"redis://127.0.0.1:{redis.port}",
        }
        self._calls: list[dict] = []

    async def run(self, steps: list) -> list[dict]:
        servers.make_folder(self._folder)
        self._api.answer(200, {})
        manifest = self._home / "mcp_servers.json"
        manifest.write_text(json.dumps({"mcpServers": {self._name: servers.entry(self._name, self._variables)}}))
        os.environ["TOOLSCORE_HOME"] = str(self._home / "toolscore")
        async with Gateway(manifest) as gateway:
            await gateway.list_tools()
            with contextlib.ExitStack() as outage:
                for step in json.loads(Template(json.dumps(steps)).safe_substitute(self._variables)):
                    if step == "stop the databases":
                        for database in self._databases:
                            outage.enter_context(database.stopped())
                    elif isinstance(step, str):
                        subprocess.run(step, shell=True, cwd=self._folder, check=True)
                    else:
                        await self._make_calls(gateway, *step)
        command = [sys.executable, "-m", "toolscore", "calls", "-c", manifest, "--json", "--limit", "1000"]
        records = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        outcomes = {record["run"]: (record["outcome"], record.get("error")) for record in records}
        for number, call in enumerate(self._calls):
            call["outcome"], call["error"] = outcomes[f"call-{number}"]
            call["judged"] = CAUSES.get(call["outcome"], call["outcome"])
        return self._calls

    async def _make_calls(self, gateway: Gateway, cause: str, tool: str, arguments: dict, reply: object = "") -> None:
        conditions = [(200, cause)]
        if cause == "api":
            conditions = [(status, blamed) for status, (_, blamed) in API_FAILURES.items()]
            conditions.append((200, "ok"))  # last, because some servers cache a good answer
        for status, caused in conditions:
            self._api.answer(status, reply)
            try:
                answer = await gateway.call(f"{self._name}_{tool}", arguments, run=f"call-{len(self._calls)}")
            except ToolError as error:
                answer = {"raised": str(error)}
            call = {"server": self._name, "tool": tool, "arguments": arguments, "status": status, "cause": caused}
            self._calls.append({**call, "answer": answer})


async def measure(steps_by_server: dict[str, list]) -> list[dict]:
    calls = []
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        back_ends = [stack.enter_context(contextlib.closing(each())) for each in (MockApi, Postgres, Redis)]
        for name, steps in steps_by_server.items():
            calls += await Trial(name, scratch, *back_ends).run(steps)
    return calls


def report(title: str, calls: list[dict]) -> None:
    for call in calls:
        if call["judged"] != call["cause"]:
            print(f"  {call['server']} {call['tool']}: {call['cause']}, judged {call['judged']}: {call['error']}")
    counts = Counter((call["cause"] == "ok", call["judged"] == call["cause"]) for call in calls)
    failures, successes = counts[False, True] + counts[False, False], counts[True, True] + counts[True, False]
    print(
        f"{title}: {len({call['server'] for call in calls})} servers;",
        f"{counts[False, True]} of {failures} failures judged correctly;",
        f"{counts[True, False]} of {successes} successes called failures",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, action="append", help="default: all")
    parser.add_argument("--server", action="append", help="only this server")
    parser.add_argument("--save", type=Path, help="add each call and its answer to this file, as a line of JSON")
    parser.add_argument("--cost", action="store_true", help="only time the judgement")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cost:
        print_cost()
        return
    sets = {}
    for name in options.set or SETS:
        steps = yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_text())
        sets[name] = {server: each for server, each in steps.items() if server in (options.server or steps)}
    if not options.isolated:
        Redis.program(), postgres_programs()
        for server in (server for steps in sets.values() for server in steps):
            servers.program(server)
        again = [sys.executable, "-m", "benchmarks.outcomes", "--isolated", *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *again])
    for name, steps in sets.items():
        calls = asyncio.run(measure(steps))
        report(name, calls)
        if options.save:
            with options.save.open("a") as file:
                file.writelines(f"{json.dumps(call)}\n" for call in calls)


if __name__ == "__main__":
    main()
