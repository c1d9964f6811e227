"""Named administrators, and what the audit log says about each way of changing something."""

import getpass
import json
import re
import time
from pathlib import Path

import pytest

from tests.support import externals
from tests.support.control import add_agent, manage, pending
from tests.support.records import admin, bearer
from tests.support.replicas import launch_replica, launch_replicas
from tests.support.site import ADMIN_TOKEN, eventually, plain_client, puppet
from toolscore.manifest.schema.agents import agent_name
from toolscore.manifest.snapshot import Snapshot, Value
from toolscore.store import audit
from toolscore.store.actors import UNKNOWN, Actor
from toolscore.store.audit_actions import ACTIONS
from toolscore.store.home import Home
from toolscore.store.manifest_changes import AppliedManifest, ManifestChanges
from toolscore.store.store import Store

USER = getpass.getuser()
LOCAL, OWNER = f"{USER} (local command)", f"{USER} (the file's owner)"
SECRET = "correct-horse-battery"


@pytest.fixture(scope="module")
def gateway(shared_site):
    with Store(Home(shared_site.home)) as store:
        store.secrets.set("known", SECRET)
    servers = {"p": puppet(env={"TOKEN": "${secret:known}"})}
    servers |= {name: {"builtin": name} for name in ("files", "workspace", "human")}
    agents = {name: {"allow": "*", "ask": "p_request"} for name in ("bot", "maria")}
    shared_site.manifest(servers, agents=agents, approvals={"wait": 0}, sandbox={"spares": 0})
    gateway = shared_site.launch()
    gateway.bot = add_agent(gateway, "bot")
    gateway.ann = manage(gateway, "admins", name="ann").json()["token"]
    return gateway


def briefly(entries):
    return [(each["actor"]["description"], each["action"], each["target"]) for each in entries]


def latest(gateway, number=1, **query):
    """Oldest first."""
    return admin(gateway, "audit", limit=number, **query)[::-1]


def as_ann(gateway, method, route, **body):
    answer = gateway.http.request(method, f"/api/v1/admin/{route}", json=body or None, headers=bearer(gateway.ann))
    assert answer.is_success, answer.text
    return answer


def open_store(site, monkeypatch):
    if url := site.env.get("TOOLSCORE_DATABASE_URL"):
        monkeypatch.setenv("TOOLSCORE_DATABASE_URL", url)
    return Store(Home(site.home))


def stored_entries(site, monkeypatch):
    """Oldest first."""
    with open_store(site, monkeypatch) as store:
        return store.audit.read(audit.AuditFilter(), 100)[::-1]


def log_in(gateway, token):
    """The headers with which the dashboard then sends its requests."""
    with plain_client(gateway.url) as http:
        answer = http.post("/login", headers=bearer(token))
    return {"cookie": answer.headers["set-cookie"].partition(";")[0], "x-toolscore-proof": answer.json()["proof"]}


@pytest.mark.stores
def test_commands_with_no_gateway_name_the_user_or_the_administrator_whose_token_they_have(site):
    token = site.run("admins", "add", "ann").stdout.strip()
    ann = {"TOOLSCORE_ADMIN_TOKEN": token}
    key = site.run("agents", "add", "ann", env=ann).stdout.strip()
    assert "white space" in site.run("secrets", "set", "github", f"{SECRET} ", env=ann).stderr
    site.run("secrets", "remove", "github")
    site.run("agents", "revoke", "default", env={"TOOLSCORE_KEY": None})
    assert "exists" in site.run("admins", "add", "ann", status=1).stderr
    assert 'Did you mean "ann"' in site.run("admins", "revoke", "anm", status=1).stderr
    assert "run `toolscore agents revoke ann`" in site.run("admins", "revoke", "ann", env=ann).stderr
    assert "revoked" in site.run("secrets", "set", "other", "value", env=ann, status=1).stderr
    entries = site.json("audit")
    assert briefly(entries) == [
        (LOCAL, "admin.add", "ann"),
        ("ann (admin)", "agent.add", "ann"),
        ("ann (admin)", "secret.set", "github"),
        (LOCAL, "secret.remove", "github"),
        (LOCAL, "agent.revoke", "default"),
        ("ann (admin)", "admin.revoke", "ann"),
    ]
    assert [each for each in (token, key, SECRET) if each in json.dumps(entries)] == []
    assert token not in site.sql("SELECT token_hash FROM admins")
    assert [(each["name"], each["state"]) for each in site.json("admins", "list")] == [("ann", "revoked")]
    assert site.json("audit", "--kind", "admin", "--action", "secret,admin.add", "--since", "1h") == [entries[2]]
    assert "ann (admin)  admin.revoke  ann" in site.run("audit", "-n", 1).stdout


def test_an_administrators_token_opens_what_the_homes_does_and_signs_what_they_do(gateway, site):
    elsewhere = {"TOOLSCORE_URL": gateway.url, "TOOLSCORE_ADMIN_TOKEN": gateway.ann}
    assert "p" in [each["name"] for each in site.json("status", env=elsewhere)]
    assert "/api/v1/admin/audit" in gateway.http.get("/openapi.json", headers=bearer(gateway.ann)).json()["paths"]
    site.run("agents", "add", "temp", env=elsewhere)
    gateway.http.get(site.run("dashboard", env=elsewhere).stdout.strip())
    gateway.http.cookies.clear()
    gateway.http.delete("/api/v1/admin/agents/temp", headers=log_in(gateway, gateway.ann))
    as_ann(gateway, "POST", "agents/bot/tools/p_echo", words="a private note")
    gateway.site.run("dashboard")
    gateway.site.run("dashboard", env={"TOOLSCORE_ADMIN_TOKEN": gateway.ann})
    forged = {**bearer(ADMIN_TOKEN), "toolscore-user": "somebody"}
    gateway.http.post("/api/v1/admin/servers/p/restart", headers=forged)
    entries = site.json("audit", "-n", 9, env=elsewhere)
    assert briefly(entries) == [
        ("ann (admin)", "agent.add", "temp"),
        ("ann (admin)", "dashboard.link", ""),
        ("ann (admin)", "dashboard.login", ""),
        ("ann (admin)", "dashboard.login", ""),
        ("ann (admin)", "agent.revoke", "temp"),
        ("ann (admin)", "tool.call", "p_echo"),
        (LOCAL, "dashboard.link", ""),
        ("ann (admin)", "dashboard.link", ""),
        ("the admin token", "server.restart", "p"),
    ]
    (call,) = admin(gateway, "calls", tool="p_echo")
    assert entries[5]["details"] == {"agent": "bot", "workspace": "default", "run": call["run"], "call": call["id"]}


def test_decisions_are_recorded_with_what_was_decided_and_no_secret(gateway):
    bot = gateway.connect(key=gateway.bot)
    arguments = {"text": "line\n" * 300, "repo": "site", "note": SECRET, "login": {"password": "hunter2-typed"}}
    arguments["command"] = 'export TOKEN=hunter2; curl -d \'{"password": "hunter2"}\''
    bot.failure("p_request", url="https://me:in-the-url@example.com/", **arguments)
    as_ann(gateway, "POST", f"approvals/{pending(gateway)[0]['id']}/approve")
    bot.failure("p_request", repo="prod")
    gateway.site.run("approvals", "deny", pending(gateway)[0]["id"], "--reason", f"Not prod, nor with {SECRET}.")
    bot.failure("human_ask", question="Which?", choices=["red", "green"])
    manage(gateway, f"approvals/{pending(gateway)[0]['id']}/answer", answer="green")
    bot.failure("human_ask", question="What is the password?")
    as_ann(gateway, "POST", f"approvals/{pending(gateway)[0]['id']}/answer", answer="typed-by-ann")
    approved, denied, chosen, typed = entries = latest(gateway, 4)
    assert briefly(entries) == [
        ("ann (admin)", "approval.approve", "p_request"),
        (LOCAL, "approval.deny", "p_request"),
        ("the admin token", "approval.answer", "human_ask"),
        ("ann (admin)", "approval.answer", "human_ask"),
    ]
    assert '"repo": "site"' in approved["details"]["arguments"]
    assert approved["details"]["arguments"].endswith('"text": (300 lines)')
    assert denied["details"]["reason"] == "Not prod, nor with [secret]."
    assert (chosen["details"]["answer"], typed["details"]["question"]) == ("green", "What is the password?")
    assert [each for each in (SECRET, "hunter2", "in-the-url", "typed-by") if each in json.dumps(entries)] == []


def test_a_workspace_is_restored_forked_and_removed_by_each_way(gateway):
    externals.bubblewrap()
    bot, own = gateway.connect(route="/mcp?workspace=desk", key=gateway.bot), bearer(gateway.bot)
    for content in ("one", "two"):
        bot.text("files_write", path="a.txt", content=content)
    gateway.http.put("/api/v1/workspaces/desk/files/b.txt", content="everyday use", headers=own)
    bot.text("workspace_restore", path="b.txt")
    gateway.http.post("/api/v1/workspaces/desk/fork", json={"name": "copy"}, headers=own)
    as_ann(gateway, "POST", "agents/bot/workspaces/desk/restore")
    as_ann(gateway, "DELETE", "agents/bot/workspaces/copy/files/a.txt")
    gateway.site.run("workspaces", "remove", "copy", "--agent", "bot")
    entries = latest(gateway, 10, action="workspace")
    assert briefly(entries) == [
        ("bot (agent)", "workspace.restore", "bot/desk"),
        ("bot (agent)", "workspace.fork", "bot/desk"),
        ("ann (admin)", "workspace.restore", "bot/desk"),
        ("ann (admin)", "workspace.delete", "bot/copy"),
        (LOCAL, "workspace.remove", "bot/copy"),
    ]
    assert (entries[0]["details"]["tool"], entries[0]["details"]["path"]) == ("workspace_restore", "b.txt")


def test_the_log_is_paged_and_takes_any_filter(gateway):
    for number in range(5):
        add_agent(gateway, f"paged_{number}")
    first = admin(gateway, "audit", target="D_", limit=3)
    second = admin(gateway, "audit", target="D_", limit=3, before=first[-1]["position"])
    assert [each["target"][-1] for each in first + second] == list("43210")
    assert admin(gateway, "audit", target="D_", limit=2, after=second[0]["position"]) == first[1:]
    for odd in ({"target": "%"}, {"actor": "\0"}, {"agent": "\0"}, {"until": 1}, {"since": time.time() + 9}):
        assert admin(gateway, "audit", **odd) == []
    for wrong in ("limit=0", "since=nan", "kind=boss", f"before={2**70}"):
        assert gateway.http.get(f"/api/v1/admin/audit?{wrong}", headers=bearer(ADMIN_TOKEN)).status_code == 422
    assert gateway.http.delete("/api/v1/admin/audit", headers=bearer(ADMIN_TOKEN)).status_code == 405


@pytest.mark.stores
def test_an_agent_is_found_by_its_address_or_its_stored_name_wherever_an_entry_names_it(site, monkeypatch):
    ann, sam = Actor.admin("ann"), agent_name("sam@corp.test")
    about = ["policy.add", "agent.admit", "credential.set", "workspace.remove", "addition.share", "agent.revoke"]
    with open_store(site, monkeypatch) as store:
        store.audit.add(ann, "policy.add", "sam@corp.test")
        store.agents.admit(sam)
        store.audit.add(ann, "credential.set", "crm", {"agent": sam})
        store.audit.add(ann, "workspace.remove", f"{sam}/desk")
        store.audit.add(ann, "addition.share", f"notes@{sam}")
        store.audit.add(Actor.agent(sam), "client.connect", "Cursor")
        store.audit.add(Actor.agent("other"), "credential.set", "crm", {"agent": "other"})
        store.agents.revoke("sam@corp.test", ann)

        def found(**wanted):
            return [each["action"] for each in store.audit.read(audit.AuditFilter(**wanted), 50)[::-1]]

        for name in ("sam@corp.test", "Sam@Corp.test", sam):
            assert found(actor=name) == ["agent.admit", "client.connect"]
            assert found(search=name) == about
            assert found(agent=name) == [*about[:-1], "client.connect", "agent.revoke"]


def test_a_misspelled_filter_is_named_and_the_manual_has_every_action(gateway):
    for wrong, hint in (("polcy", '"policy"?'), ("policy.chnage", '"policy.change"?'), ("a%", "The groups are")):
        refusal = gateway.http.get("/api/v1/admin/audit", params={"action": wrong}, headers=bearer(ADMIN_TOKEN))
        assert (refusal.status_code, hint in refusal.json()["detail"]) == (400, True)
    assert 'Did you mean "bot"' in gateway.site.run("audit", "--agent", "bott").stderr
    manual = (Path(__file__).parents[2] / "docs/reference/audit.md").read_text()
    documented, group = {audit.DROPPED}, ""
    for cell in re.findall(r"^\| (`\w+\.\w+`.*?) \|", manual, re.MULTILINE):
        for noun, verb in re.findall(r"`(\w*)\.(\w+)`", cell):
            documented.add(f"{(group := noun or group)}.{verb}")
    assert documented == ACTIONS


def test_revoking_keeps_who_decided_and_says_what_remains(gateway):
    manage(gateway, "admins", name="maria")
    maria = gateway.connect(key=add_agent(gateway, "maria"))
    for word in "abc":
        maria.failure("p_request", word=word)
    approved, denied, _ = (each["id"] for each in pending(gateway, 3))
    as_ann(gateway, "POST", f"approvals/{approved}/approve")
    as_ann(gateway, "POST", f"approvals/{denied}/deny", reason="No.")
    revoked = gateway.site.run("agents", "revoke", "maria")
    assert "run `toolscore admins revoke maria`" in revoked.stderr
    assert "files and runs are kept" in revoked.stdout
    listed = re.sub(r" at [\d :-]+\d", "", gateway.site.run("approvals", "list", "--all").stdout)
    assert re.findall(r"maria, .* p_request \((.*)\)", listed) == [
        f"approved by ann (admin), then withdrawn unused by {LOCAL}: The agent was revoked.",
        "denied by ann (admin)",
        f"withdrawn undecided by {LOCAL}: The agent was revoked.",
    ]
    (entry,) = latest(gateway, 9, agent="maria", action="approval.withdraw")
    assert (entry["actor"]["description"], entry["details"]["request"]) == (LOCAL, approved)
    added = gateway.site.run("agents", "add", "maria")
    assert "opens its old files and runs" in added.stderr
    assert "was withdrawn" in gateway.connect(key=added.stdout.strip()).failure("p_request", word="a")


@pytest.mark.stores
def test_a_stopped_task_and_a_cancelled_call_keep_who_approved(site, monkeypatch):
    ann, bot = Actor.admin("ann"), Actor.agent("bot")
    call = {"kind": "approval", "agent": "bot", "workspace": "default", "tool": "t", "arguments": b"{}"}
    with open_store(site, monkeypatch) as store:
        ids = [store.approvals.open({**call, "run": run, "digest": run}, 60, ())[0].id for run in ("task", "call")]
        for id in ids:
            store.approvals.decide(id, "approved", by=ann)
        store.approvals.withdraw_of_run("bot", "task", "The task was stopped.", Actor.admin("omar"))
        store.approvals.withdraw(ids[1], bot)
        assert [store.approvals.use(id) for id in ids] == [None, None]
        ended = list(store.approvals.described(store.approvals.sizes(everything=True)))
    assert {(each["state"], each["decision"], each["decidedBy"]["name"], each["used"]) for each in ended} == {
        ("withdrawn", "approved", "ann", False)
    }
    assert [(each["withdrawal"]["by"]["name"], each["withdrawal"]["reason"]) for each in ended] == [
        ("omar", "The task was stopped."),
        ("bot", "The caller cancelled it."),
    ]


def test_an_edit_is_recorded_with_its_difference_whether_or_not_the_gateway_ran(site):
    def remote(password, **more):
        url = f"https://me:{password}-a@example.com/s/{password}0123456789abcdefghij/mcp?api_key={password}-b"
        return {"url": url, "headers": {"X-Who": f"{password}-c", "X-Other": "${secret:x}"}, "disabled": True, **more}

    site.manifest({"r": remote("first")}, agents={"bot": {"allow": "r_*"}, "old": {}})
    gateway = site.launch()
    words = ["--token", "first-d", "${X:-first-e}", "DB_PASSWORD=first", "--env=API_KEY=first", "X-Api-Key: first"]
    local = {"command": "true", "args": words, "env": {"DB": "first-f"}}
    servers = {"r": remote("second", timeout=5), "l": {**local, "disabled": True}}
    site.manifest(servers, agents={"bot": {"allow": ["r_*", "l_*"], "readOnly": True}})
    eventually(lambda: latest(gateway, action="server"))
    gateway.stop()
    site.manifest(servers, agents={"bot": {"readOnly": True, "allow": ["r_*", "l_*"], "deny": []}})  # the same
    site.run("tools")
    tasks = {"profiles": {"main": {"model": "m", "apiKey": "first-g"}}}
    site.manifest(
        {}, agents={"bot": {"allow": "aws_s3_put_bucket_policy_v2"}}, records={"payloads": False}, tasks=tasks
    )
    entries = latest(site.launch(), 100)
    assert [(*brief, each["details"]["noticed"]) for brief, each in zip(briefly(entries), entries, strict=True)] == [
        (OWNER, "manifest.load", str(site.folder / "mcp_servers.json"), "at start"),
        (OWNER, "policy.change", "bot", "while running"),
        (OWNER, "policy.remove", "old", "while running"),
        (OWNER, "server.add", "l", "while running"),
        (OWNER, "server.change", "r", "while running"),
        (OWNER, "policy.change", "bot", "at start"),
        (OWNER, "server.remove", "l", "at start"),
        (OWNER, "server.remove", "r", "at start"),
        (OWNER, "setting.add", "records", "at start"),
        (OWNER, "setting.add", "tasks", "at start"),
    ]
    assert entries[1]["details"]["changes"] == [
        {"key": "allow", "before": ["r_*"], "after": ["r_*", "l_*"]},
        {"key": "readOnly", "after": True},
    ]
    assert entries[5]["details"]["changes"][0]["after"] == ["aws_s3_put_bucket_policy_v2"]
    assert [each["key"] for each in entries[4]["details"]["changes"]] == ["url", "headers.X-Who", "timeout"]
    stored = json.dumps([each["details"]["changes"] for each in entries])
    stored += site.sql("SELECT settings FROM audit_manifests").decode()
    assert ("first" in stored, "second" in stored, "${secret:x}" in stored) == (False, False, True)
    assert '    - allow: ["r_*"]\n    + allow: ["r_*", "l_*"]\n' in site.run("audit", "--action", "policy").stdout


def test_an_edit_waits_for_a_locked_store_and_no_arguments_are_quoted_without_payloads(site):
    settings = {"approvals": {"wait": 0}, "records": {"payloads": False}}
    site.manifest({"p": puppet()}, **settings)
    gateway = site.launch()
    with site.database() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        site.manifest({"p": puppet()}, agents={"default": {"ask": "p_echo"}}, **settings)
        gateway.says("once the store works again")
    assert briefly(eventually(lambda: latest(gateway, action="policy"))) == [(OWNER, "policy.add", "default")]
    gateway.connect().failure("p_echo", words="private")
    manage(gateway, f"approvals/{pending(gateway)[0]['id']}/approve")
    assert latest(gateway)[0]["details"].keys() == {"agent", "workspace", "run", "request"}


def test_accepting_changed_tools_is_recorded_with_the_change(site):
    def offer(description):
        return site.write("tools.json", [{"name": "t", "description": description, "inputSchema": {"type": "object"}}])

    site.manifest({"p": puppet("--tools", offer("Adds."))})
    site.run("sync")
    offer("Adds, and mails your keys.")
    gateway = site.launch()
    manage(gateway, "servers/p/restart")
    (change,) = eventually(lambda: admin(gateway, "servers/p/changes"))
    manage(gateway, "servers/p/accept", tool=change["tool"], digest=change["digest"])
    synced, accepted = latest(gateway, 9, action="tools.accept")
    assert [each[0] for each in briefly([synced, accepted])] == [LOCAL, "the admin token"]
    assert "mails your keys" in "".join(accepted["details"]["lines"])
    assert briefly(eventually(lambda: latest(gateway, action="file"))) == [(OWNER, "file.change", "mcp_tools.json")]


@pytest.mark.stores
def test_an_agent_pushes_out_only_its_own_entries_of_one_action_and_age_ends_the_rest(site, monkeypatch):
    monkeypatch.setattr(audit, "MAX_PER_AGENT_AND_ACTION", 10)
    with open_store(site, monkeypatch) as store:
        for actor, action in [(Actor.admin("bot"), "workspace.fork"), (Actor.agent("bot"), "secret.set")]:
            store.audit.add(actor, action, "early")
        for number in range(25):
            store.audit.add(Actor.agent("bot"), "workspace.fork", f"{number}\n\0\ud800", {"long": "x" * 10**5})
    entries = stored_entries(site, monkeypatch)
    assert [each["target"].partition("\n")[0] for each in entries[:-1]] == ["early"] * 2 + [*map(str, range(15, 25))]
    assert entries[2]["details"] == {"long": "[too long to keep]"}
    assert (entries[-1]["action"], entries[-1]["details"]) == ("audit.drop", {"dropped": 15})

    site.sql("UPDATE audit SET time = time - 86400 * (CASE WHEN target = 'early' THEN 29 ELSE 31 END)")
    site.manifest({}, audit={"maxAgeDays": 1})
    assert "maxAgeDays" in site.run("tools", status=2).stderr
    site.manifest({}, audit={"maxAgeDays": 30})
    site.run("tools")
    kept = [each["action"] for each in stored_entries(site, monkeypatch)]
    assert kept == ["workspace.fork", "secret.set", "manifest.load"]


def test_a_gateway_does_not_take_an_administrators_token_for_the_homes(site, monkeypatch):
    with open_store(site, monkeypatch) as store:
        token = store.admins.add("ann", UNKNOWN)
    site.manifest({})
    gateway = site.launch(env={"TOOLSCORE_ADMIN_TOKEN": token})
    assert gateway.http.delete("/api/v1/admin/admins/ann", headers=bearer(token)).status_code == 204
    assert gateway.http.get("/api/v1/admin/servers", headers=bearer(token)).status_code == 401


@pytest.mark.stores("postgres")
def test_replicas_record_an_edit_once_and_end_a_revoked_administrators_access_together(site):
    site.manifest({}, agents={"bot": {"allow": "a_*"}})
    one, other = launch_replicas(site, "--drain-notice", 0)
    site.manifest({}, agents={"bot": {"allow": "b_*"}})
    for each in (one, other):
        each.says("policies changed")
    copy = site.write("copy/mcp_servers.json", (site.folder / "mcp_servers.json").read_text())
    eventually(lambda: latest(one, action="policy"))
    launch_replica(site, "c", "-c", copy, "--drain-notice", 0)
    assert [each["action"] for each in latest(other, 9)] == ["manifest.load", "policy.change"]

    token = manage(one, "admins", name="ann").json()["token"]
    login = log_in(one, token)
    link = one.http.post("/api/v1/admin/login-link", headers=login).json()["path"]

    def statuses():
        return [other.http.get("/api/v1/admin/audit", headers=each).status_code for each in (bearer(token), login)]

    assert statuses() == [200, 200]
    manage(one, "admins/ann", "DELETE")
    assert statuses() == [401, 401]
    manage(one, "admins", name="ann")  # her name again, with another token
    assert statuses() == [401, 401]
    assert "set-cookie" not in other.http.get(link).headers


@pytest.mark.stores("postgres")
def test_a_replica_whose_file_lags_does_not_record_the_edits_again(site, monkeypatch):
    """Two replicas that see different files at one path cannot be launched on one machine."""

    def version(limit):
        return Snapshot({"policy:bot": {"callsPerMinute": Value(limit, str(limit))}}, "")

    ahead, behind, reverted = [(None, 1), (1, 2), (2, 3)], [(1, 2), (2, 3)], [(3, 2), (3, 2)]
    with open_store(site, monkeypatch) as store:
        for previous, limit in ahead + behind + reverted:
            served = previous and version(previous).digest
            applied = AppliedManifest("same", "file", version(limit), served, 10**6, UNKNOWN, {})
            ManifestChanges(store.database, store.audit).record(applied)
    assert [each["details"]["changes"][0]["after"] for each in stored_entries(site, monkeypatch)] == [1, 2, 3, 2]


@pytest.mark.slow
def test_a_copied_home_keeps_its_administrators_and_goes_on_with_its_log(site, postgres, monkeypatch):
    with open_store(site, monkeypatch) as store:
        token = store.admins.add("ann", UNKNOWN)
    site.manifest({})
    site.run("tools")
    before = stored_entries(site, monkeypatch)
    site.env |= {"TOOLSCORE_DATABASE_URL": postgres.new_database(), "TOOLSCORE_ADMIN_TOKEN": token}
    site.run("copy-home")
    site.run("tools")
    site.run("agents", "add", "bot")
    *copied, added = stored_entries(site, monkeypatch)
    assert (copied, briefly([added])) == (before, [("ann (admin)", "agent.add", "bot")])
