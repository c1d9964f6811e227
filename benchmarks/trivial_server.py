"""The server behind every gateway in the benchmark: one tool, either era, and as little work as can be."""

import json
import sys

SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
    "required": ["a", "b"],
}
INFO = {"name": "trivial", "version": "1"}
UNCACHED = {"ttlMs": 0, "cacheScope": "public"}


def answer(method, params):
    stateless = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})
    complete, listed = ({"resultType": "complete"}, UNCACHED) if stateless else ({}, {})
    if method == "tools/call":
        total = params["arguments"]["a"] + params["arguments"]["b"]
        return {"content": [{"type": "text", "text": str(total)}], **complete}
    if method == "tools/list":
        return {"tools": [{"name": "add", "description": "Add.", "inputSchema": SCHEMA}], **complete, **listed}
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
