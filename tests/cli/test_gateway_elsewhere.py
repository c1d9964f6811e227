"""With TOOLSCORE_URL set, a command acts on that gateway, refuses, or says that it acts on this machine."""

import json

import pytest

from tests.support import externals
from tests.support.chat import Chat
from tests.support.control import add_agent, pending
from tests.support.records import admin, bearer
from tests.support.reference import commands
from tests.support.site import ALLOW_ALL, eventually, puppet

pytestmark = pytest.mark.slow

# Each command on this machine's credentials, with arguments that it would otherwise accept.
REFUSES = {
    "login": ["p"],
    "secrets list": [],
    "secrets remove": ["name"],
    "secrets set": ["name", "value"],
}
# Each other command that can act only on this machine, with arguments and the exit status that they lead to.
WARNS = {
    "accept": (["--yes"], 0),
    "add": (["name", "--", "true"], 0),
    "connect": (["cursor", "-c", "mcp_servers.json"], 0),
    "copy-home": ([], 2),
    "debug": (["absent.py", "tool"], 2),
    "doctor": (["-c", "absent.json"], 2),
    "import": (["absent.json"], 2),
    "init": ([], 1),
    "install": (["example/server", "--registry", "http://127.0.0.1:1"], 1),
    "remove": (["p"], 1),
    "setup": (["--sandbox", "none"], 0),
    "sync": ([], 0),
}
# Each command that uses a gateway, with arguments that take it as far as its first request.
USES_THE_GATEWAY = {
    **{name: [] for name in ("audit", "calls", "dashboard", "report", "runs", "scores", "status", "tools")},
    **{f"{group} list": [] for group in ("additions", "admins", "agents", "approvals", "tasks", "workspaces")},
    **{f"additions {action}": ["name"] for action in ("remove", "share", "show", "unshare")},
    **{f"workspaces {action}": ["name"] for action in ("create", "export", "remove")},
    **{f"workspaces {action}": ["name"] for action in ("checkpoint", "diff", "history", "restore")},
    "workspaces fork": ["name", "other"],
    "workspaces preview": ["name", "8000"],
    "admins add": ["name"],
    "admins revoke": ["name"],
    "agents add": ["name"],
    "agents revoke": ["name"],
    "approvals answer": ["id", "yes"],
    "approvals approve": ["id"],
    "approvals deny": ["id"],
    "call": ["tool"],
    "export": ["run"],
    "launch": ["--stdio"],
    "logs": ["server"],
    "reset": ["server"],
    "search": ["query"],
    "tasks eval": ["pool.jsonl"],
    "tasks run": ["Do it."],
    "tasks serve": ["pool.jsonl", "--port", "0"],
    "tasks show": ["id"],
    "tasks synthesize": ["--pool", "pool.jsonl"],
    "verify": [externals.ROOT / "tests" / "releases" / "0.1.0-run.jsonl"],
}
HAS_ITS_OWN_HOME = {"demo"}


@pytest.fixture(scope="module")
def gateway(shared_site):
    agents = {**ALLOW_ALL, "default": {"ask": "p_whoami"}}
    shared_site.manifest({"p": puppet()}, agents=agents, approvals={"wait": 0})
    return shared_site.launch()


@pytest.fixture
def run(site, gateway):
    """Runs a command on another site, which has a home of its own, and checks that this home stays unused."""
    site.env["TOOLSCORE_URL"] = gateway.url
    (site.home / "toolscore.db").unlink(missing_ok=True)  # a site starts with an empty store
    yield site.run
    assert files_in(site.home) == []


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.parent.name != "locks"]


def test_every_command_is_in_one_of_the_lists():
    leaves = {name.removeprefix("toolscore ") for name, command in commands() if not hasattr(command, "commands")}
    assert leaves == {*REFUSES, *WARNS, *USES_THE_GATEWAY, *HAS_ITS_OWN_HOME}


@pytest.mark.parametrize("command", REFUSES)
def test_a_command_on_this_machines_credentials_refuses_and_changes_nothing(site, run, gateway, command):
    refused = run(*command.split(), *REFUSES[command], status=2)
    assert f"cannot act on the gateway at {gateway.url}" in refused.stderr
    assert "unset TOOLSCORE_URL" in refused.stderr
    assert files_in(site.folder) == files_in(site.user_home) == []


@pytest.mark.parametrize("command", WARNS)
def test_a_command_on_this_machines_files_says_where_it_acts(site, gateway, command):
    site.manifest({})
    arguments, status = WARNS[command]
    done = site.run(command, *arguments, env={"TOOLSCORE_URL": gateway.url}, status=status)
    assert f"acts on this machine, and not on the gateway at {gateway.url}" in done.stderr


def test_a_manifest_can_be_edited_while_another_gateway_is_named(site, gateway):
    manifest = site.manifest({})
    site.run("add", "extra", "--", "true", env={"TOOLSCORE_URL": gateway.url})
    assert "extra" in json.loads(manifest.read_text())["mcpServers"]


@pytest.mark.parametrize("command", USES_THE_GATEWAY)
def test_a_command_fails_if_that_gateway_refuses_its_keys_and_never_falls_back(site, run, gateway, command):
    site.write("pool.jsonl", json.dumps({"task": "Count.", "checks": [{"type": "equals", "value": "1"}]}))
    if command.startswith("tasks"):
        Chat(site)
    wrong = {"TOOLSCORE_KEY": "wrong", "TOOLSCORE_ADMIN_TOKEN": "wrong"}
    failed = run(*command.split(), *USES_THE_GATEWAY[command], env=wrong, status=1)
    assert f"The gateway at {gateway.url} refused the" in failed.stderr
    assert failed.stderr.count("TOOLSCORE_ADMIN_TOKEN") <= 1


def test_agents_are_added_listed_and_revoked_on_that_gateway(run, gateway):
    key = run("agents", "add", "bob").stdout.strip()
    assert gateway.http.get("/api/v1/tools", headers=bearer(key)).status_code == 200
    assert "already exists" in run("agents", "add", "bob", status=1).stderr
    assert "64 letters" in run("agents", "add", "b o b", status=2).stderr
    run("agents", "revoke", "bob")
    eventually(lambda: gateway.http.get("/api/v1/tools", headers=bearer(key)).status_code == 401)
    [bob] = [each for each in json.loads(run("agents", "list", "--json").stdout) if each["name"] == "bob"]
    assert bob["state"] == "revoked"
    assert bob["created"] <= bob["revoked"]


def test_the_default_agents_key_is_not_replaced_here_or_there(run, gateway):
    refused = run("agents", "revoke", "default", env={"TOOLSCORE_KEY": None}, status=2)
    assert "Run `toolscore agents revoke default` there" in refused.stderr
    assert gateway.http.get("/api/v1/tools", headers=bearer()).status_code == 200


def test_approvals_and_records_are_that_gateways(run, gateway):
    run("call", "p_whoami", "--run", "asked", status=1)
    run("approvals", "approve", pending(gateway)[0]["id"])
    assert "pid" in run("call", "p_whoami", "--run", "asked").stdout
    outcomes = [each["outcome"] for each in json.loads(run("calls", "--run", "asked", "--json").stdout)]
    assert outcomes == ["pending", "ok"]
    manifest = gateway.site.folder / "mcp_servers.json"
    assert "asked" in run("runs", "-c", manifest).stdout
    assert "asked" not in run("runs", "-c", "another.json").stdout


@pytest.mark.parametrize("name", ["carol/workspaces/default", "..", "../agents/carol", ""])
def test_a_name_never_leads_to_another_route(run, gateway, name):
    if "carol" not in [each["name"] for each in admin(gateway, "agents")]:
        add_agent(gateway, "carol")
    assert "There is no agent named" in run("agents", "revoke", name, status=1).stderr
    assert f'"{name}"' in run("additions", "remove", name, status=1).stderr
    assert {each["name"]: each["state"] for each in admin(gateway, "agents")}["carol"] == "active"


def test_no_key_is_made_up_for_that_gateway(run):
    no_keys = {"TOOLSCORE_KEY": None, "TOOLSCORE_ADMIN_TOKEN": None}
    assert "Set TOOLSCORE_KEY" in run("tools", env=no_keys, status=1).stderr
    assert "Set TOOLSCORE_ADMIN_TOKEN" in run("agents", "list", env=no_keys, status=1).stderr


def test_a_url_that_leads_to_no_gateway_is_explained(run, gateway):
    assert "must start with http://" in run("agents", "list", env={"TOOLSCORE_URL": "127.0.0.1:1"}, status=2).stderr
    mistaken = {"TOOLSCORE_URL": f"{gateway.url}/more"}
    assert "is not a ToolScore gateway" in run("tools", env=mistaken, status=1).stderr
    assert "has no route /more/api/v1/admin/agents" in run("agents", "list", env=mistaken, status=1).stderr


def test_launch_says_that_its_gateway_is_not_the_one_that_other_commands_use(site, gateway):
    site.manifest({})
    site.launch(env={"TOOLSCORE_URL": gateway.url}).says("Other commands go to the one that TOOLSCORE_URL names")
