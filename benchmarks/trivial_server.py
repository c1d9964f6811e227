"""The server behind every gateway in the benchmark: one tool, either era, and as little work as can be."""

import json
import os
import sys

SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}, "padding": {"type": "string"}},
    "required": ["a", "b"],
}
INFO = {"name": "trivial", "version": "1"}
UNCACHED = {"ttlMs": 0, "cacheScope": "public"}
NAMES = ["add", *(f"add{number}" for number in range(1, int(os.environ.get("TOOLS", 1))))]
TOOLS = [{"name": name, "description": "Add.", "inputSchema": SCHEMA} for name in NAMES]


def answer(method, params):
    stateless = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})
    complete, listed = ({"resultType": "complete"}, UNCACHED) if stateless else ({}, {})
    if method == "tools/call":
        arguments = params["arguments"]
        text = f"{arguments['a'] + arguments['b']}{arguments.get('padding', '')}"
        return {"content": [{"type": "text", "text": text}], **complete}
    if method == "tools/list":
        return {"tools": TOOLS, **complete, **listed}
    if method == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": INFO}
    if method == "server/discover":
        meta = {"io.modelcontextprotocol/serverInfo": INFO}
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, "_meta": meta, **complete, **listed}
    return {} if method == "ping" else None


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request and "method" in request:
        result = answer(request["method"], request.get("params") or {})
        body = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
        sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}).encode() + b"\n")
        sys.stdout.buffer.flush()
