"""The server that the heavy actions use: `server.py TOOLS`. Its tools are described as real ones are."""

import json
import random
import sys

VERBS = "list get create update delete search export import archive share".split()  # noqa: SIM905
NOUNS = "issue invoice customer order ticket message file event report payment project page user branch".split()  # noqa: SIM905
PROPERTIES = {
    "size": {"type": "integer", "description": "How many characters the result has."},
    "text": {"type": "string", "description": "Any text, which is ignored."},
    "rows": {"type": "array", "items": {"type": "object"}, "description": "Any rows, which are ignored."},
}


def definition(number: int) -> dict:
    chosen = random.Random(number)
    verb, (noun, other) = chosen.choice(VERBS), chosen.sample(NOUNS, 2)
    description = f"{verb.title()} the {noun} of a {other} in region {number}. It answers with the {noun}'s fields."
    schema = {"type": "object", "properties": PROPERTIES}
    return {"name": f"tool{number}", "description": description, "inputSchema": schema}


def answer(method: str, params: dict) -> dict | None:
    if method == "tools/call":
        size = params["arguments"].get("size", 1)
        return {"content": [{"type": "text", "text": ("lorem ipsum dolor\n" * (size // 19 + 1))[:size]}]}
    if method == "tools/list":
        return {"tools": [definition(number) for number in range(int(sys.argv[1]))]}
    if method == "initialize":
        info = {"name": "heavy", "version": "1"}
        capabilities = {"tools": {"listChanged": True}}
        return {"protocolVersion": params["protocolVersion"], "capabilities": capabilities, "serverInfo": info}
    return {} if method == "ping" else None


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" in request and "method" in request:
            result = answer(request["method"], request.get("params") or {})
            body = {"error": {"code": -32601, "message": "Not found"}} if result is None else {"result": result}
            sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}).encode() + b"\n")
            sys.stdout.buffer.flush()
