"""The CPU time that judging one result takes."""

import json
import timeit
from functools import partial
from types import SimpleNamespace

from toolscore.gateway.outcomes.judge import outcome_of
from toolscore.protocol.messages import decode
from toolscore.upstream.kinds import SERVER_SCHEMA

TEXTS = {
    "a number": "42",
    "a sentence": "It is sunny in Oslo, with a light wind from the south-west and 21 degrees.",
    "2 KB of JSON": json.dumps([{"id": number, "name": "Ada Lovelace"} for number in range(50)]),
    "1 MB": "word " * 200_000,
    "a success that mentions an error": "3 issues:\nError: cannot log in\nThe page is slow\nAdd a dark theme",
    "a failure without isError": "Database error: no such table: orders",
}


def print_cost() -> None:
    server = SimpleNamespace(entry=SimpleNamespace(settings=SERVER_SCHEMA.parse({"command": "server"})))
    tool = SimpleNamespace(server=server, upstream_name="query")
    for name, text in TEXTS.items():
        result = {"content": [{"type": "text", "text": text}], "isError": False}
        raw = decode(json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}).encode()).result
        seconds = min(timeit.repeat(partial(outcome_of, raw, tool, {"query": "orders"}), number=200, repeat=100)) / 200
        print(f"{name}: {seconds * 1e6:.1f} µs")
