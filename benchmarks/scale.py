"""Gateways with very many tools, and with very many stored calls."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import gateways

TOOLS, CALLS = 10_000, 1_000_000


def with_many_tools(port: int, scratch: Path) -> list:
    command = gateways.toolscore(port, scratch)
    entry = {"command": gateways.SERVER[0], "args": gateways.SERVER[1:], "env": {"TOOLS": str(TOOLS)}}
    (scratch / "mcp_servers.json").write_text(json.dumps({"mcpServers": {"t": entry}}))
    return command


def with_many_calls(port: int, scratch: Path) -> list:
    """One real record, copied across a thousand runs of the last hours."""
    command = gateways.toolscore(port, scratch)
    calling = [sys.executable, "-m", "toolscore", "call", "t_add", "a=1", "b=2", "-c", scratch / "mcp_servers.json"]
    subprocess.run(calling, env={**os.environ, "TOOLSCORE_HOME": str(scratch)}, capture_output=True, check=True)
    with contextlib.closing(sqlite3.connect(scratch / "toolscore.db")) as database, database:
        copy_first_call(database, CALLS, run="'run-' || (n / 1000)")
    return command


def copy_first_call(database: sqlite3.Connection, count: int, **changed: str) -> None:
    """`changed` has SQL for the columns that differ between the copies, in which `n` is the copy's number."""
    columns = [name for _, name, *_ in database.execute("PRAGMA table_info(calls)") if name != "position"]
    values = {name: name for name in columns} | {"id": "printf('%020x', n)", "started": "? + n / 100.0"} | changed
    database.execute(
        "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?) "
        f"INSERT INTO calls ({', '.join(values)}) SELECT {', '.join(values.values())} "
        "FROM numbers, (SELECT * FROM calls LIMIT 1)",
        [count, time.time() - count / 100],
    )
    database.execute("UPDATE call_sizes SET size = (SELECT sum(size) FROM calls)")


CASES = {"empty": gateways.toolscore, f"{TOOLS:,} tools": with_many_tools, f"{CALLS:,} stored calls": with_many_calls}
