"""An MCP server of one era that does whatever a test tells it to, well or badly. It shares no code with ToolScore.

Flags set how it starts and stops; its tools set how it answers. With --journal it notes every start and every message.
"""

import argparse
import contextlib
import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--era", default="handshake")
parser.add_argument("--name", default="puppet")
parser.add_argument("--http", type=int, help="serve on this port, and print it")
parser.add_argument("--journal", type=Path)
parser.add_argument("--tools", type=Path, help="a JSON list of definitions to offer instead; each echoes")
parser.add_argument("--wait-for", type=Path, help="do nothing until this file exists")
parser.add_argument("--exit-if", type=Path, help="exit at once if this file exists")
parser.add_argument("--on-probe", choices=["error", "silence", "exit", "hang"], default="error")
parser.add_argument("--ignore", help="never answer this method")
parser.add_argument("--page", type=int, default=1000)
parser.add_argument("--stuck-cursor", action="store_true")
parser.add_argument("--stubborn", action="store_true", help="ignore SIGTERM and the end of input")
parser.add_argument("--tokens", type=Path, help="a file of the bearer tokens to accept")
parser.add_argument("--issuer")
options = parser.parse_args()

STATELESS = options.era == "stateless"
META = "io.modelcontextprotocol/"
TOOLS, ADDED = {}, []
listeners, subscribed, sessions, answers, cancelled = {}, set(), set(), {}, {}
question_ids, writing, frozen = itertools.count(1), threading.Lock(), threading.Event()


class Refuse(Exception):
    pass


def note(**event):
    if options.journal:
        with writing, options.journal.open("a") as file:
            file.write(json.dumps({"pid": os.getpid(), **event}) + "\n")


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.01)


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def announce(method, wanted, **params):
    for (stream_id, _), (send, asked) in list(listeners.items()):
        if not STATELESS:
            if "uri" not in params or params["uri"] in subscribed:
                send(notification(method, **params))
        elif asked.get(wanted) and ("uri" not in params or params["uri"] in asked[wanted]):
            send(notification(method, _meta={META + "subscriptionId": stream_id}, **params))


class Call:
    def __init__(self, message, send):
        self.id, self.params, self.send = message["id"], message.get("params") or {}, send
        self.meta = self.params.get("_meta", {})
        self.cancelled = cancelled[self.id] = threading.Event()


def offered(function):
    TOOLS[function.__name__] = function
    return function


@offered
def echo(call, **arguments):
    return text(arguments)


@offered
def whoami(call):
    return text({"pid": os.getpid(), "name": options.name, "cwd": str(Path.cwd()), "env": dict(os.environ)})


@offered
def request(call, **_):
    return text(call.params)


@offered
def verbatim(call, result, encoding="utf-8"):
    """Answer with exactly this text as the result."""
    return result.encode(encoding)


@offered
def fail(call, error):
    raise Refuse(error)


@offered
def big(call, size):
    return text("x" * size)


@offered
def block(call, until, then=None):
    while not Path(until).exists():
        if call.cancelled.wait(0.01) and not then:
            return None
    return TOOLS[then](call) if then else text(str(os.getpid()))


@offered
def hold(call):
    """Never answer."""


@offered
def freeze(call):
    frozen.set()


@offered
def die(call, status=3):
    print("the roof is on fire", file=sys.stderr, flush=True)
    os._exit(status)


@offered
def babble(call, stderr=0, stdout=""):
    sys.stderr.buffer.write((b"e" * 99 + b"\n") * (stderr // 100) + b"the last word\n")
    sys.stderr.flush()
    with writing:
        sys.stdout.buffer.write(stdout.encode())
        sys.stdout.flush()
    return text("said")


@offered
def spawn(call):
    """Three descendants that ignore SIGTERM: a plain one, a daemon, and one with no environment."""
    sleeper = (
        "import os, signal, time; signal.signal(15, signal.SIG_IGN); print(os.getpid(), flush=True); time.sleep(600)"
    )
    daemon = f"import os\nif os.fork(): os._exit(0)\nos.setsid()\n{sleeper}"
    children = [
        subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, env=env)
        for code, env in ((sleeper, None), (daemon, None), (sleeper, {}))
    ]
    return text([os.getpid(), *(int(child.stdout.readline()) for child in children)])


@offered
def progress(call, steps, pause=0.0, until=None):
    for step in range(steps):
        call.send(notification("progress", progressToken=call.meta["progressToken"], progress=step, total=steps))
        if call.cancelled.wait(pause):
            return None
    if until:
        wait_for(until)
    return text("done")


@offered
def log(call, line="a line"):
    for level in ("debug", "error"):
        if not STATELESS or META + "logLevel" in call.meta:
            call.send(notification("message", level=level, data=f"{level}: {line}"))
    return text("logged")


@offered
def log_later(call, when, line):
    def later():
        wait_for(when)
        for send, _ in list(listeners.values()):
            send(notification("message", level="error", data=line))
        note(logged=line)

    threading.Thread(target=later, daemon=True).start()
    return text("will do")


@offered
def ask(call, method="elicitation/create", params=None, rounds=1):
    params = params or {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}
    if not STATELESS:
        return text([ask_inline(call, method, params) for _ in range(rounds)])
    so_far = json.loads(call.params.get("requestState", "[]"))
    so_far += call.params.get("inputResponses", {}).values()
    if len(so_far) >= rounds:
        return text(so_far)
    question = {"q": {"method": method, "params": params}}
    return {"resultType": "input_required", "inputRequests": question, "requestState": json.dumps(so_far)}


def ask_inline(call, method, params):
    question_id = f"q{next(question_ids)}"
    answers[question_id] = queue.Queue()
    call.send({"jsonrpc": "2.0", "id": question_id, "method": method, "params": params})
    reply = answers[question_id].get()
    return reply.get("result") or {"error": reply["error"]}


@offered
def grow(call, name):
    ADDED.append(name)
    announce("tools/list_changed", "toolsListChanged")
    announce("prompts/list_changed", "promptsListChanged")
    announce("resources/list_changed", "resourcesListChanged")
    return text("grown")


@offered
def touch(call, uri):
    announce("resources/updated", "resourceSubscriptions", uri=uri)
    return text("touched")


@offered
def forget(call):
    sessions.clear()
    subscribed.clear()
    return text("forgotten")


def paged(call, field, items):
    start = int(call.params.get("cursor", 0))
    end = start + options.page
    more = {"nextCursor": "1"} if options.stuck_cursor else {"nextCursor": str(end)} if end < len(items) else {}
    return {field: items[start:end], **more, **({"ttlMs": 0, "cacheScope": "private"} if STATELESS else {})}


def definitions():
    if options.tools:
        return json.loads(options.tools.read_text())
    return [{"name": name, "inputSchema": {"type": "object"}} for name in (*TOOLS, *ADDED)]


def read_resource(call):
    uri = call.params["uri"]
    if not uri.startswith((f"{options.name}://", "common://", f"ui://{options.name}")):
        raise Refuse({"code": -32602 if STATELESS else -32002, "message": "Resource not found", "data": {"uri": uri}})
    hints = {"ttlMs": 0, "cacheScope": "private"} if STATELESS else {}
    return {"contents": [{"uri": uri, "text": f"{options.name} has {uri}"}], **hints}


def listen(call):
    asked = call.params["notifications"]
    listeners[call.id, id(call)] = call.send, asked
    call.send(notification("subscriptions/acknowledged", _meta={META + "subscriptionId": call.id}, notifications=asked))
    call.cancelled.wait()
    del listeners[call.id, id(call)]


def call_tool(call):
    function = TOOLS.get(call.params["name"], request) if not options.tools else request
    return function(call, **call.params.get("arguments", {}))


CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
    "experimental": {"teleport": {}},
    "extensions": {"example.com/teleport": {}},
}
INFO, NAME = {"name": options.name, "version": "1"}, options.name
ABOUT = {"capabilities": CAPABILITIES, "instructions": f"Be kind to {NAME}."}
METHODS = {
    "tools/list": lambda call: paged(call, "tools", definitions()),
    "tools/call": call_tool,
    "prompts/list": lambda call: paged(call, "prompts", [{"name": each} for each in ("greet", "part", *ADDED)]),
    "prompts/get": lambda call: {
        "messages": [{"role": "user", "content": text([NAME, call.params["name"]])["content"][0]}]
    },
    "resources/list": lambda call: paged(
        call, "resources", [{"uri": uri, "name": "r"} for uri in (f"{NAME}://one", f"{NAME}://two", "common://both")]
    ),
    "resources/templates/list": lambda call: paged(
        call, "resourceTemplates", [{"uriTemplate": f"{NAME}://{each}/{{id}}", "name": each} for each in ("a", "b")]
    ),
    "resources/read": read_resource,
    "completion/complete": lambda call: {"completion": {"values": [NAME, *call.params["ref"].values()]}},
}
if STATELESS:
    METHODS["server/discover"] = lambda call: {
        "supportedVersions": ["2026-07-28"],
        "_meta": {META + "serverInfo": INFO},
        "ttlMs": 0,
        "cacheScope": "private",
        **ABOUT,
    }
    METHODS["subscriptions/listen"] = listen
else:  # and no ping: it gets an error
    METHODS["initialize"] = lambda call: {
        "protocolVersion": call.params["protocolVersion"],
        "serverInfo": INFO,
        **ABOUT,
    }
    METHODS["logging/setLevel"] = lambda call: {}
    METHODS["resources/subscribe"] = lambda call: subscribed.add(call.params["uri"]) or {}
    METHODS["resources/unsubscribe"] = lambda call: subscribed.discard(call.params["uri"]) or {}


def answer(method, call):
    try:
        if STATELESS and META + "protocolVersion" not in call.meta:
            raise Refuse({"code": -32022, "message": "Only 2026-07-28", "data": {"supported": ["2026-07-28"]}})
        if method not in METHODS:
            raise Refuse({"code": -32601, "message": "Method not found"})
        result = METHODS[method](call)
    except Refuse as refusal:
        call.send({"jsonrpc": "2.0", "id": call.id, "error": refusal.args[0]})
        return
    if isinstance(result, bytes):
        call.send(b'{"result":%b,"jsonrpc":"2.0","id":%b}' % (result, json.dumps(call.id).encode()))
    elif result is not None:
        call.send(
            {"jsonrpc": "2.0", "id": call.id, "result": {"resultType": "complete", **result} if STATELESS else result}
        )


def take(message, send):
    """Returns the call, if the message starts one."""
    method = message.get("method")
    if method == "server/discover" and not STATELESS and options.on_probe != "error":
        if options.on_probe == "exit":
            os._exit(1)
        if options.on_probe == "hang":
            frozen.set()
    elif method is None:
        answers[message["id"]].put(message)
    elif method == "notifications/cancelled":
        cancelled.get(message["params"]["requestId"], threading.Event()).set()
    elif "id" in message and method != options.ignore:
        call = Call(message, send)
        threading.Thread(target=answer, args=(method, call), daemon=True).start()
        return call
    return None


def encoded(message):
    return message if isinstance(message, bytes) else json.dumps(message, ensure_ascii=False).encode()


def serve_stdio():
    def send(message):
        with writing:
            sys.stdout.buffer.write(encoded(message) + b"\n")
            sys.stdout.flush()

    if not STATELESS:
        listeners[None, None] = send, None
    for line in sys.stdin.buffer:
        note(received=(message := json.loads(line)), line=line.decode()[:2000])
        if not frozen.is_set():
            take(message, send)
    if options.stubborn:
        time.sleep(600)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def is_refused(self):
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        if options.tokens and token not in options.tokens.read_text().split():
            metadata = f"http://{self.headers['host']}/.well-known/oauth-protected-resource/mcp"
            self.reply(401, www_authenticate=f'Bearer resource_metadata="{metadata}"')
        elif self.headers.get("mcp-session-id") not in (None, *sessions):
            self.reply(404)
        else:
            return False
        return True

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/moved":
            return self.reply(307, location="/mcp")
        if self.is_refused():
            return None
        note(received=message, headers={name.lower(): value for name, value in self.headers.items()})
        outbox, headers = queue.Queue(), {}
        if message.get("method") == "initialize" and not STATELESS:
            sessions.add(headers.setdefault("mcp_session_id", uuid.uuid4().hex))
        if (call := take(message, outbox.put)) is None:
            return self.reply(202)
        self.reply(200, content_type="text/event-stream", **headers)
        if not self.stream(outbox) and STATELESS:
            note(hung_up=call.id)
            call.cancelled.set()
        return None

    def do_GET(self):
        if self.path.startswith("/.well-known/oauth-protected-resource"):
            metadata = {"resource": f"http://{self.headers['host']}/mcp", "authorization_servers": [options.issuer]}
            self.reply(200, json.dumps(metadata).encode(), content_type="application/json")
        elif STATELESS:
            self.reply(405)
        elif not self.is_refused():
            outbox = queue.Queue()
            listeners[None, id(outbox)] = outbox.put, None
            self.reply(200, content_type="text/event-stream")
            self.stream(outbox)
            del listeners[None, id(outbox)]

    def stream(self, outbox):
        """False if the client hung up before the answer."""

        def notice_hang_up():
            with contextlib.suppress(OSError):
                self.connection.recv(1)
            outbox.put(None)

        threading.Thread(target=notice_hang_up, daemon=True).start()
        with contextlib.suppress(OSError):
            self.wfile.write(b": a comment\r\n\r\n")
            while (message := outbox.get()) is not None:
                self.wfile.write(b"".join(b"data: %b\r\n" % line for line in encoded(message).splitlines()) + b"\r\n")
                if isinstance(message, bytes) or "method" not in message:
                    return True
        return False


note(started=time.time())
if options.exit_if and options.exit_if.exists():
    print("cannot open the database", file=sys.stderr)
    sys.exit(7)
if options.stubborn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if options.wait_for:
    wait_for(options.wait_for)
if options.http is None:
    serve_stdio()
else:
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", options.http), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
