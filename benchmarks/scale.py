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
        kept = [name for _, name, *_ in database.execute("PRAGMA table_info(calls)")]
        kept = ", ".join(name for name in kept if name not in ("position", "id", "started", "run"))
        database.execute(
            "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?) "
            f"INSERT INTO calls (id, started, run, {kept}) "
            f"SELECT printf('%020x', n), ? + n / 100.0, 'run-' || (n / 1000), {kept} "
            "FROM numbers, (SELECT * FROM calls LIMIT 1)",
            [CALLS, time.time() - CALLS / 100],
        )
        database.execute("UPDATE call_sizes SET size = (SELECT sum(size) FROM calls)")
    return command


CASES = {"empty": gateways.toolscore, f"{TOOLS:,} tools": with_many_tools, f"{CALLS:,} stored calls": with_many_calls}
