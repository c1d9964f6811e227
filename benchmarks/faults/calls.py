"""The bulk of the campaign: many agents' small calls, each with a token that its answer must repeat."""

import asyncio
import itertools
import json
import random
import re
from collections import Counter

from benchmarks.faults.gateway import Gateway
from benchmarks.faults.results import Results
from benchmarks.load import Client, WrongAnswer
from tests.support.control import add_agent

HEALTHY = {"old": 35, "new": 35, "mine": 10, "web": 0.3}
TROUBLED = {"killed": 5, "hung": 0.02, "flooded": 5, "edited": 5, "absent": 0.1}
AGENTS_WITH_A_PROCESS = 8  # Only these call the server that has a process for each workspace.
SLOW_SECONDS = 0.2
_TOKEN = re.compile(r"token-(\d+)-\d+")


class Callers:
    """Agents that call as fast as they are answered. Past `quota` they go on slowly, so that a kill meets some."""

    def __init__(self, gateway: Gateway, results: Results, agents: int, seed: int) -> None:
        self.keys = [add_agent(gateway, f"agent-{number}") for number in range(agents)]
        self.total = self.quota = 0
        self.sent, self.answered = Counter(), Counter()  # by the gateway's life
        self._gateway, self._results = gateway, results
        self._dice = [random.Random(f"{seed} {number}") for number in range(agents)]
        self._tokens = itertools.count()

    @property
    def running(self) -> int:
        return self.sent[self._gateway.life] - self.answered[self._gateway.life]

    async def run(self, stop: asyncio.Event) -> None:
        await asyncio.gather(*(self._act_as(number, stop) for number in range(len(self.keys))))

    async def call_each_server(self) -> None:
        """So that the same processes are running whenever they are counted."""
        for agent in range(len(self.keys)):
            await (client := self._client(agent)).open()
            for server in self._weights(agent).keys() - {"absent"}:
                await self._call(agent, client, server)
            await client.end_session()
            client.close()

    def check_records(self) -> None:
        """No stored call has the token of another agent, or a result with another call's token."""
        query = "SELECT agent, arguments, result FROM calls WHERE run LIKE 'life-%' AND arguments IS NOT NULL"
        checked = 0
        with self._gateway.site.database() as connection:
            for agent, arguments, result in connection.exec_driver_sql(query):
                token, checked = json.loads(arguments)["token"], checked + 1
                in_result = {each[0] for each in _TOKEN.finditer((result or b"").decode())}
                if agent != f"agent-{token.split('-')[1]}" or in_result - {token}:
                    self._results.breach("records", f"a record of {agent} has {token} and {in_result}")
        self._results.count("records", "compared with their agents", checked)

    def _client(self, agent: int) -> Client:
        era = ("handshake", "stateless")[agent % 2]
        return Client(era, self._gateway.port, self.keys[agent], f"/mcp?run=life-{self._gateway.life}")

    def _weights(self, agent: int) -> dict[str, float]:
        return HEALTHY | TROUBLED | ({"own": 15} if agent < AGENTS_WITH_A_PROCESS else {})

    async def _act_as(self, agent: int, stop: asyncio.Event) -> None:
        client, dice, weights = self._client(agent), self._dice[agent], self._weights(agent)
        servers, sums = list(weights), list(itertools.accumulate(weights.values()))
        try:
            await client.open()
            while not stop.is_set():
                (server,), (size,) = dice.choices(servers, cum_weights=sums), dice.choices((0, 2000), (97, 3))
                await self._call(agent, client, server, "x" * size)
                if self.total >= self.quota:
                    await asyncio.sleep(SLOW_SECONDS)
        except (WrongAnswer, OSError, RuntimeError) as error:  # uvloop raises the last for a closed connection
            if not self._gateway.is_killed:
                self._results.breach("calls", f"agent-{agent} got no answer of its own: {error!r}")
        finally:
            client.close()

    async def _call(self, agent: int, client: Client, server: str, padding: str = "") -> None:
        token, life = f"token-{agent}-{next(self._tokens)}", self._gateway.life
        self.sent[life] += 1
        request = {"name": f"{server}_echo", "arguments": {"token": token, "padding": padding}}
        answer = await client.exchange("tools/call", request)
        self.answered[life] += 1
        self.total += 1
        has_failed = "error" in answer or answer["result"].get("isError")
        tokens = {each[0] for each in _TOKEN.finditer(str(answer))}
        if tokens - {token} or not (has_failed or tokens) or (has_failed and server not in TROUBLED):
            self._results.breach("calls", f"{server}, for {token}, gave {answer}")
        outcome = "failed" if has_failed else "succeeded"
        self._results.count("calls", f"{outcome} on a {'troubled' if server in TROUBLED else 'healthy'} server")
