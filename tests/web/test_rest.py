"""The tools over REST and their OpenAPI document; metrics, traces and logs; and secrets in none of them."""

import json
import subprocess

import pytest
from jsonschema_rs import Draft202012Validator
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import externals
from tests.support.control import add_agent
from tests.support.records import Lab, admin, bearer, lines_of
from tests.support.site import ADMIN_TOKEN, KEY, eventually, puppet
from tests.support.web import serve
from tests.support.wire import RpcFailure, text_of

SECRET = "hidden-away"
TREE = {
    "type": "object",
    "properties": {"root": {"$ref": "#/$defs/node"}},
    "$defs": {"node": {"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": "#/$defs/node"}}}},
}


@pytest.fixture(scope="module")
def gateway(shared_site):
    site = shared_site
    odd = site.write("odd.json", [{"name": "tree", "description": f"Key: {SECRET}", "inputSchema": TREE}])
    servers = {"lab": Lab(site, "lab").entry, "odd": puppet("--tools", odd), "registry": {"builtin": "registry"}}
    site.manifest({**servers, "p": puppet("--journal", site.journal(), env={"API_KEY": SECRET})})
    return site.launch()


def post(gateway, name, content=b"", **options):
    return gateway.http.post(f"/api/v1/tools/{name}", content=content, headers=bearer(), **options)


def test_rest_lists_and_calls_the_same_tools_as_mcp(gateway):
    client = gateway.connect()
    assert gateway.http.get("/api/v1/tools", headers=bearer()).json() == list(client.tools().values())
    answer = post(gateway, "lab_pay", '{"amount": "5"}'.encode("utf-16"), params={"workspace": "desk", "run": "rest"})
    assert (answer.status_code, answer.json()) == (200, client.call("lab_pay", amount=5))
    assert admin(gateway, "calls", run="rest")[0]["workspace"] == "desk"
    assert "1.10" in post(gateway, "p_verbatim", json.dumps({"result": '{"content": [], "n": 1.10}'})).text
    assert post(gateway, "lab_pay").json()["isError"]
    assert (
        post(gateway, "p_fail", b'{"error": {"code": 7, "message": "No"}}').json()["_meta"]["toolscore/error"]["code"]
        == 7
    )
    for name, body, status, reason in (
        ("lab_py", b"", 404, 'Did you mean "lab_pay"'),
        ("lab_pay", b"amount=5", 400, "JSON object"),
        ("lab_pay", b"[5]", 400, "JSON object"),
        ("lab_pay?workspace=../x", b"", 400, "workspace's name"),
    ):
        answer = post(gateway, name, body)
        assert (answer.status_code, reason in answer.json()["detail"]) == (status, True)


def test_a_rest_caller_that_hangs_up_cancels_its_call(gateway):
    with pytest.raises(Exception, match="timed out"):
        post(gateway, "p_hold", timeout=0.3)
    eventually(lambda: gateway.site.journal().received("notifications/cancelled"))


def test_each_tool_is_a_typed_operation(gateway):
    document = gateway.http.get("/openapi.json", headers=bearer()).json()

    def fits(schema, value):
        return Draft202012Validator({**schema, "components": document["components"]}).is_valid(value)

    def schema_of(part):
        return part["content"]["application/json"]["schema"]

    tree, ticket = (document["paths"][f"/api/v1/tools/{name}"]["post"] for name in ("odd_tree", "lab_ticket"))
    assert [fits(schema_of(tree["requestBody"]), {"root": {"next": {"n": n}}}) for n in (1, "one")] == [True, False]
    answers = post(gateway, "lab_ticket").json(), {"structuredContent": {"result": "one"}}
    assert [fits(schema_of(ticket["responses"]["200"]), each) for each in answers] == [True, False]
    assert ticket["description"] == "Draw the next number."
    assert not [path for path in document["paths"] if "admin" in path]


def test_metrics_count_calls_and_invent_no_label_for_a_made_up_name(gateway):
    client = gateway.connect(key=add_agent(gateway, "counted"))
    with pytest.raises(RpcFailure):
        client.call("made-up")
    for city in ("Oslo", "Oslo", "Poison"):
        gateway.connect().call("lab_forecast", city=city)
    text = gateway.http.get("/metrics", headers=bearer(ADMIN_TOKEN)).text
    families = text_string_to_metric_families(text)
    values = {(each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples}
    assert values["toolscore_calls_total", "lab", "lab_forecast", "ok"] == 2
    assert values["toolscore_call_duration_seconds_count", "lab", "lab_forecast"] == 3
    assert values["toolscore_agent_calls_total", "counted", "unknown_tool"] == 1
    assert values["toolscore_tool_score", "lab", "lab_forecast"] == 69
    assert values["toolscore_server_state", "lab", "running"] == 1
    assert "made-up" not in text


def test_secrets_are_absent_from_errors_logs_and_every_management_route(gateway):
    client = gateway.connect(route="/mcp?run=leaky")
    assert (
        client.failure(
            "p_verbatim", result=json.dumps({"isError": True, "content": [{"type": "text", "text": SECRET}]})
        )
        == "[secret]"
    )
    with pytest.raises(RpcFailure, match=r"^Bad key \[secret\]$") as refusal:
        client.call("p_fail", error={"code": 1, "message": f"Bad key {SECRET}", "data": [SECRET]})
    assert refusal.value.data == ["[secret]"]
    client.call("p_babble", stdout=f"{SECRET} {KEY}\n")
    eventually(lambda: "[secret]" in str(admin(gateway, "servers/p/logs")))
    routes = [
        "servers",
        "servers/p/logs",
        "tools",
        "tools/odd_tree",
        "calls",
        "runs/leaky",
        "scores",
        "agents",
        "manifest",
    ]
    for route in (*routes, "openapi.json", "agents/default/tools"):
        answer = gateway.http.get(f"/api/v1/admin/{route}", headers=bearer(ADMIN_TOKEN))
        assert (answer.status_code, [each for each in (SECRET, KEY, ADMIN_TOKEN) if each in answer.text]) == (200, [])
    tried = gateway.http.post("/api/v1/admin/agents/default/tools/p_whoami", headers=bearer(ADMIN_TOKEN))
    assert json.loads(text_of(tried.json()))["env"]["API_KEY"] == "[secret]"
    assert SECRET not in gateway.output


def test_spans_continue_the_callers_trace_and_json_logs_have_a_line_for_each_call(site):
    spans, (first, second) = [], (f"00-{digit * 32}-{digit * 16}-01" for digit in "ab")

    def collect(_, body):
        exported = ExportTraceServiceRequest.FromString(body).resource_spans
        spans.extend(span for resource in exported for scope in resource.scope_spans for span in scope.spans)
        return b""

    site.manifest({"p": puppet(env={"API_KEY": SECRET})})
    collector = serve(site, {"/v1/traces": collect})
    gateway = site.launch("--log-format", "json", env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
    wanted = {"name": "call", "arguments": {"name": "p_request"}, "_meta": {"traceparent": first}}
    seen = json.loads(text_of(gateway.connect(route="/mcp/registry").request("tools/call", wanted)))
    failing = {"error": {"code": 1, "message": SECRET}}
    gateway.http.post("/api/v1/tools/p_fail", json=failing, headers={**bearer(), "traceparent": second})
    gateway.stop(), gateway.finish()
    inner, outer, failed = spans
    assert [each.name for each in spans] == [f"tools/call {name}" for name in ("p_request", "registry_call", "p_fail")]
    assert (outer.trace_id.hex(), outer.parent_span_id.hex(), inner.parent_span_id) == (
        "a" * 32,
        "a" * 16,
        outer.span_id,
    )
    assert seen["_meta"]["traceparent"] == f"00-{'a' * 32}-{inner.span_id.hex()}-01"
    assert (failed.trace_id.hex(), failed.status.code, SECRET in str(failed)) == ("b" * 32, 2, False)
    calls = [
        (each["tool"], each["outcome"], each["error"]) for each in lines_of(gateway.output) if each["message"] == "call"
    ]
    assert calls == [("p_request", "ok", None), ("registry_call", "ok", None), ("p_fail", "tool_error", "[secret]")]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("key", "paths"), [(KEY, "^/api/v1/(?!admin)"), (ADMIN_TOKEN, "^/api/v1/admin")])
def test_schemathesis_finds_no_server_error(site, key, paths):
    """FUZZ_EXAMPLES=200 makes it thorough."""
    program = externals.python_environment("schemathesis") / "schemathesis"
    externals.bubblewrap()
    servers = {"lab": Lab(site, "lab").entry, "registry": {"builtin": "registry"}, "human": {"builtin": "human"}}
    site.manifest(servers, approvals={"wait": 0}, sandbox={"maxWorkspaces": 4})
    gateway = site.launch()
    gateway.connect().call("lab_ticket")
    options = ["--checks", "not_a_server_error", "--seed", "1", "--max-examples", site.env.get("FUZZ_EXAMPLES", "4")]
    options += ["--phases", "coverage,fuzzing,stateful" if "FUZZ_EXAMPLES" in site.env else "fuzzing"]
    command = [program, "run", f"{gateway.url}/openapi.json", "-H", f"Authorization: Bearer {key}", *options]
    done = subprocess.run(
        [*command, "--include-path-regex", paths], cwd=site.folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-6000:]
    assert " passed" in done.stdout
