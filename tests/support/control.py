"""Every way of calling a tool, and acting as the person in charge."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.forking import TOOLSCORE
from tests.support.records import admin, bearer
from tests.support.site import ADMIN_TOKEN, eventually
from tests.support.wire import RpcFailure, text_of

WAYS = ["handshake", "stateless", "own route", "registry_call", "rest", "command"]


def call_by(way, gateway, key, name, arguments):
    """Whether it succeeded, and what it said."""
    if way == "command":
        environment = {"TOOLSCORE_URL": gateway.url, "TOOLSCORE_KEY": key}
        program = gateway.site.start([*TOOLSCORE, "call", name, json.dumps(arguments)], environment)
        return program.finish() == 0, program.output.strip()
    if way == "rest":
        answer = gateway.http.post(f"/api/v1/tools/{name}", json=arguments, headers=bearer(key))
        body = answer.json()
        return answer.status_code == 200 and not body.get("isError"), body.get("detail") or text_of(body)
    route = "/mcp"
    if way == "own route":
        server, _, name = name.partition("_")
        route = f"/mcp/{server}"
    elif way == "registry_call":
        route, name, arguments = "/mcp/registry", "call", {"name": name, "arguments": arguments}
    try:
        client = gateway.connect("handshake" if way == "handshake" else "stateless", route, key)
        result = client.request("tools/call", {"name": name, "arguments": arguments})
    except RpcFailure as error:
        return False, error.message
    return not result.get("isError"), text_of(result)


def in_background(work, *arguments):
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(work, *arguments)
    finally:
        pool.shutdown(wait=False)


def pending(gateway, number=1):
    return eventually(lambda: len(listed := admin(gateway, "approvals")) == number and listed)


def manage(gateway, route, method="POST", **body):
    return gateway.http.request(method, f"/api/v1/admin/{route}", json=body or None, headers=bearer(ADMIN_TOKEN))


def add_agent(gateway, name):
    return manage(gateway, "agents", name=name).json()["key"]
