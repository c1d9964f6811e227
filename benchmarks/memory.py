"""A memory query through the gateway, beside embedding it and scanning the vectors with bare numpy."""

import argparse
import contextlib
import itertools
import json
import os
import random
import re
import sqlite3
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import uvloop

from benchmarks import gateways
from benchmarks.load import Client, WrongAnswer
from tests.support import externals
from toolscore.common.ranking.embedding.model import EmbeddingModel

REALLY_EMBEDDED = 1000
FILTERS = {
    "plain": {},
    "where": {"where": {"$and": [{"day": {"$gte": 0}}, {"topic": {"$in": ["t0", "t1", "t2", "t3"]}}]}},
    "contains": {"contains": "e"},
}


def sentences(count: int) -> list[str]:
    """From the Python manual. Past its end they come again, numbered."""
    sources = " ".join(path.read_text() for path in sorted((externals.python_manual() / "_sources").rglob("*.txt")))
    found = list(dict.fromkeys(re.findall(r"[A-Z][^.]{60,250}\.", " ".join(re.sub(r"[`*:=-]", " ", sources).split()))))
    random.Random(1).shuffle(found)
    return [
        each if index < len(found) else f"{each} {index}" for index, each in zip(range(count), itertools.cycle(found))
    ]


def vectors_for(texts: list[str], model: EmbeddingModel) -> np.ndarray:
    """Embedding all would be slow, and a scan takes as long whatever the numbers: the rest are blends."""
    real, chance = (
        np.array([model.embed_text(each).vector for each in texts[:REALLY_EMBEDDED]]),
        np.random.default_rng(1),
    )
    blends = sum(real[chance.integers(len(real), size=len(texts) - len(real))] for _ in range(3))
    return np.concatenate([real, blends / np.linalg.norm(blends, axis=1, keepdims=True)])


def fill(path: Path, texts: list[str], vectors: np.ndarray) -> None:
    rows = (
        (f"{index:016x}", index + 1, text, json.dumps({"day": index, "topic": f"t{index % 8}"}), vector.tobytes())
        for index, (text, vector) in enumerate(zip(texts, vectors, strict=True))
    )
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        columns = "owner, id, change, collection, text, metadata, vector"
        database.executemany(f"INSERT INTO memories ({columns}) VALUES ('default', ?, ?, 'default', ?, ?, ?)", rows)


async def measure(options: argparse.Namespace) -> dict:
    def command(port: int, scratch: Path) -> list:
        homes.append(scratch)
        (scratch / "m.json").write_text(json.dumps({"mcpServers": {"memory": {"builtin": "memory"}}}))
        return [sys.executable, "-m", "toolscore", "launch", "-c", scratch / "m.json", "--port", port]

    async def timed(tool: str, **arguments) -> tuple[float, dict]:
        began = time.perf_counter()
        result = await client.request("tools/call", {"name": f"memory_{tool}", "arguments": arguments})
        return time.perf_counter() - began, result["structuredContent"]

    def bare(query: str) -> float:
        began = time.perf_counter()
        np.argpartition(vectors @ model.embed_query(query).vector, -5)
        return time.perf_counter() - began

    os.environ["TOOLSCORE_MODEL_DIR"], homes = str(externals.model()), []
    (model := EmbeddingModel(externals.model())).is_ready(60)
    vectors = vectors_for(texts := sentences(options.memories), model)
    queries = {index: " ".join(texts[index].split()[:12]) for index in range(0, options.queries * 8, 8)}
    with gateways.started("toolscore", command) as gateway:
        await (client := Client("stateless", gateway.port, gateway.key)).open()
        await timed("get")
        fill(homes[0] / "memory.db", texts, vectors)
        await client.reconnect()
        figures = {"first_query_s": (await timed("query", query="loading them"))[0]}
        for name, filters in FILTERS.items():
            ours, theirs, found = [], [], 0
            for index, query in queries.items():
                seconds, answer = await timed("query", query=query, **filters)
                if "words alone" in answer.get("note", ""):
                    raise WrongAnswer(answer["note"])
                found += texts[index] in [each["text"] for each in answer["results"]]
                ours, theirs = [*ours, seconds], [*theirs, bare(query)]
            p95 = [statistics.quantiles(each, n=20)[-1] * 1e3 for each in (ours, theirs)]
            figures[name] = {
                "ours_ms": p95[0],
                "bare_ms": p95[1],
                "ratio": p95[0] / p95[1],
                "found": found / len(queries),
            }
        return {**figures, "memory_mb": gateway.resident_bytes() / 2**20}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark memory", description=__doc__)
    parser.add_argument("--memories", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=125, choices=range(2, 126), metavar="N")
    print(json.dumps(uvloop.run(measure(parser.parse_args())), indent=2))


if __name__ == "__main__":
    main()
