"""Filling a site's store with copies of real rows, far faster than calls would."""

import json
import os
import time

from toolscore.store import tables


def copy_row(site, table, where, changes):
    """Store a copy of the first row that meets `where` for each dict of changed values."""
    with site.database() as connection:
        model = connection.execute(table.select().where(where).limit(1)).one()._asdict()
        model.pop("position", None)
        connection.execute(table.insert(), [model | each for each in changes])


def add_runs(site, labels, calls=0, result_bytes=100, metadata_bytes=0):
    """Runs like the one labelled "model", which must have a call. Returns the ids of their calls."""
    began = time.time() - 3600
    details = json.dumps({"notes": "m" * metadata_bytes}).encode() if metadata_bytes else None
    # Several begin at the same moment, so that a page may end among them.
    runs = [
        {"label": label, "calls": calls, "details": details, "started": began + number // 7}
        for number, label in enumerate(labels)
    ]
    copy_row(site, tables.runs, tables.runs.c.label == "model", runs)
    if not calls:
        return []
    copy_row(site, tables.run_toolsets, tables.run_toolsets.c.run == "model", [{"run": each} for each in labels])
    result = json.dumps({"content": [{"type": "text", "text": "r" * result_bytes}]}).encode()
    prefix, owners = os.urandom(4).hex(), [label for label in labels for _ in range(calls)]
    rows = [
        {"id": f"{prefix}{number:012x}", "run": label, "started": began + number / 100, "result": result}
        | {"size": len(result), "seconds": 0.001}
        for number, label in enumerate(owners)
    ]
    copy_row(site, tables.calls, tables.calls.c.run == "model", rows)
    return [each["id"] for each in rows]
