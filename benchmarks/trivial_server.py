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


def reply_to(line):
    request = json.loads(line)
    if "id" not in request or "method" not in request:
        return b""
    result = answer(request["method"], request.get("params") or {})
    body = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}).encode() + b"\n"


def serve_http():
    """On the listening socket that is its standard input."""
    import http.server
    import socket

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            reply = reply_to(self.rfile.read(int(self.headers["content-length"])))
            self.send_response_only(200 if reply else 202)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", len(reply))
            self.end_headers()
            self.wfile.write(reply)

    server = http.server.ThreadingHTTPServer(None, Handler, bind_and_activate=False)
    server.socket = socket.socket(fileno=0)
    server.serve_forever()


if "--http" in sys.argv:
    serve_http()
for line in sys.stdin.buffer:
    sys.stdout.buffer.write(reply_to(line))
    sys.stdout.buffer.flush()
