"""Asks labelled queries of memory and document search through a gateway, and counts the right answers and warnings."""

import argparse
import json
import random
import shutil
import sys
from collections import Counter
from pathlib import Path

import uvloop
import yaml

from benchmarks import gateways
from benchmarks.load import Client
from benchmarks.memory import sentences
from tests.support import externals

WARNING = "fits the query well"


class Tools:
    """Calls a gateway's tools."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def call(self, name: str, **arguments) -> dict:
        return (await self._client.request("tools/call", {"name": name, "arguments": arguments}))["structuredContent"]

    async def ask(self, name: str, query: str) -> tuple[list[str], bool]:
        """The texts or the file names that were found once the index is complete, and whether a warning came too."""
        while True:
            answer = await self.call(name, query=query)
            note = answer.get("note", "")
            if "still" not in note.lower():
                return [each.get("text") or Path(each["path"]).name for each in answer["results"]], WARNING in note


async def answerable(tools: Tools, name: str, queries: dict[str, list[str]]) -> Counter:
    """`queries` has the queries for each right answer."""
    counts = Counter()
    for wanted, own_queries in queries.items():
        for query in own_queries:
            found, is_warned = await tools.ask(name, query)
            counts.update(
                queries=1,
                first=int(found[:1] == [wanted]),
                in_first_five=int(wanted in found),
                found_but_warned=int(wanted in found and is_warned),
                empty=int(not found),
            )
    return counts


async def unanswerable(tools: Tools, name: str, queries: list[str]) -> Counter:
    counts = Counter()
    for query in queries:
        found, is_warned = await tools.ask(name, query)
        counts.update(queries=1, empty=int(not found), warned=int(is_warned))
    return counts


async def pairs(tools: Tools, cases: list[list[str]]) -> Counter:
    counts = Counter()
    for older, newer, query in cases:
        await tools.call("memory_add", text=older)
        similar = (await tools.call("memory_add", text=newer)).get("similar", [])
        found, _ = await tools.ask("memory_query", query)
        counts.update(
            pairs=1,
            named_on_adding=int(older in [each["text"] for each in similar]),
            newer_first=int(found[:1] == [newer]),
            older_first=int(found[:1] == [older]),
        )
    return counts


def rare_words(seed: str) -> dict[str, list[str]]:
    """Many texts that are alike, and wordy queries that only one or two rare words tie to one of them."""
    chance = random.Random(seed)
    cases = {}
    for number in chance.sample(range(1000, 10_000), 100):
        page, fault = chance.choice(["login", "export", "billing"]), chance.choice(["is slow", "crashes", "is blank"])
        cases[f"Ticket OPS-{number}: the {page} page {fault}."] = [f"can you remind me what OPS-{number} was about"]
    for index, text in enumerate(chance.sample(sentences(5000), 600)):
        words = chance.sample(sorted(text.split(), key=len)[-5:], 2)
        cases[text] = [f"I remember reading something about {' and '.join(words)}"] if index < 100 else []
    return cases


async def among_many(tools: Tools, cases: dict[str, list[str]]) -> Counter:
    for text in cases:
        await tools.call("memory_add", text=text)
    return await answerable(tools, "memory_query", cases)


async def measure(options: argparse.Namespace) -> dict:
    cases = yaml.safe_load(Path(__file__).with_name(f"{options.set}.yaml").read_text("utf-8"))
    languages = cases.get("languages", {})
    model = {"model": options.model} if options.model else {}

    def command(port: int, scratch: Path) -> list:
        shutil.copytree(externals.python_manual() / "_sources" / "tutorial", scratch / "manual")
        (scratch / "languages").mkdir()
        for name, case in languages.items():
            (scratch / "languages" / name).write_text(case["text"], "utf-8")
        servers = {
            name: {"builtin": "search", "options": {"folders": [name], **model}} for name in ("manual", "languages")
        }
        servers["memory"] = {"builtin": "memory", "options": model}
        (scratch / "m.json").write_text(json.dumps({"mcpServers": servers}))
        return [options.python, "-P", "-m", "toolscore", "launch", "-c", scratch / "m.json", "--port", port]

    model_folder = "/nonexistent" if options.words_alone else str(externals.model())
    with gateways.started("toolscore", command, TOOLSCORE_MODEL_DIR=model_folder) as gateway:
        client = Client("stateless", gateway.port, gateway.key)
        await client.open()
        tools = Tools(client)
        await tools.ask("memory_query", "to load the model")
        added = [await tools.call("memory_add", text=each) for each in cases["facts"]]
        manual = {f"{name}.rst.txt": queries for name, queries in cases["manual"].items()}
        by_file = {name: case["queries"] for name, case in languages.items()}
        return {
            "memory, distinct facts": {"added": len(added), "called_similar": sum("similar" in each for each in added)},
            "memory, answerable": await answerable(tools, "memory_query", cases["facts"]),
            "memory, unanswerable": await unanswerable(tools, "memory_query", cases["unanswerable"]),
            "memory, updates": await pairs(tools, cases["updates"]),
            "memory, lookalikes": await pairs(tools, cases["lookalikes"]),
            "memory, rare words": await among_many(tools, rare_words(options.set)),
            "documents, answerable": await answerable(tools, "manual_documents", manual),
            "documents, unanswerable": await unanswerable(tools, "manual_documents", cases["unanswerable"]),
            "documents, across languages": await answerable(tools, "languages_documents", by_file),
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark relevance", description=__doc__)
    parser.add_argument("--set", choices=("held_out", "tuning"), default="held_out")
    parser.add_argument("--model", help="an absolute folder, or a name that `toolscore setup` has downloaded")
    parser.add_argument("--words-alone", action="store_true", help="use no embedding model")
    parser.add_argument("--python", default=sys.executable, help="the Python of another installation to measure")
    for name, counts in uvloop.run(measure(parser.parse_args())).items():
        print(f"{name}: {json.dumps(counts)}")


if __name__ == "__main__":
    main()
