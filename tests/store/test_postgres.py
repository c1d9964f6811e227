"""PostgreSQL: migrating together, being copied into, and being down. Tests marked `stores` cover the rest."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.control import add_agent, call_by
from tests.support.postgres import PASSWORD, Postgres
from tests.support.records import admin, bearer
from tests.support.replicas import launch_replica, launch_replicas
from tests.support.sandboxes import Agent
from tests.support.site import KEY, eventually, puppet
from tests.support.web import free_port

pytestmark = pytest.mark.slow

URL = "TOOLSCORE_DATABASE_URL"
MEMORY = {"memory": {"builtin": "memory"}}


@pytest.fixture(scope="module")
def fragile():
    with contextlib.closing(Postgres()) as server:
        yield server


def test_replicas_that_start_together_migrate_once(site, postgres):
    site.manifest(MEMORY)
    site.env[URL] = postgres.new_database()
    with ThreadPoolExecutor() as pool:
        replicas = list(pool.map(lambda home: launch_replica(site, home, "--drain-notice", 0), "abc"))
        added = pool.map(lambda each: call_by("rest", each, KEY, "memory_add", {"text": each.url}), replicas)
        assert [ok for ok, _ in added] == [True] * 3
    assert site.sql("SELECT count(*) FROM alembic_version") == site.sql("SELECT count(*) FROM memory_format") == 1
    assert not list(site.home.parent.glob("home-*/*.db"))


def test_a_home_is_copied_whole_and_only_into_an_empty_database(site, postgres):
    site.run("secrets", "set", "token", "the secret value")
    site.manifest({**MEMORY, "p": puppet(env={"TOKEN": "${secret:token}"})}, agents={"ann": {"allow": ["*"]}})
    key, gateway, database = site.new_agent("ann"), site.launch(), {URL: postgres.new_database()}
    client = gateway.connect(route="/mcp?run=before", key=key)
    client.call("memory_add", text="The key is under the mat.")
    client.call("p_big", size=300_000)  # which is in a file
    Agent(gateway, "desk").put("a", b"in the old home")
    assert "Stop it first" in site.run("copy-home", env=database, status=1).stderr
    gateway.stop()
    before = [site.run(*command).stdout for command in (["export", "before"], ["scores", "--json"], ["agents", "list"])]
    assert URL in site.run("copy-home", status=2).stderr
    said = site.run("copy-home", env=database).stdout
    assert "1 agent, 1 secret, 2 calls, 1 run" in said
    assert str(site.home / "secret-key") in said
    assert "nothing was copied" in site.run("copy-home", env=database, status=1).stderr

    secret_key = (site.home / "secret-key").read_text().strip()
    site.env.update(database, TOOLSCORE_HOME=str(site.user_home / "new"))
    none = site.write("none.json", {"mcpServers": {}})
    for command in (["launch", "--port", 0, "-c", none], ["secrets", "set", "other", "value"]):
        assert "encrypted with another key" in site.run(*command, status=1).stderr
    site.env["TOOLSCORE_SECRET_KEY"] = secret_key
    assert before == [
        site.run(*each).stdout for each in (["export", "before"], ["scores", "--json"], ["agents", "list"])
    ]
    client = (gateway := site.launch()).connect(key=key)
    assert "under the mat" in client.text("memory_query", query="key")
    assert client.value("p_whoami")["env"]["TOKEN"] == "the secret value"
    assert [each["tool"] for each in admin(gateway, "calls")] == ["memory_add", "p_big", "memory_query", "p_whoami"]
    assert Agent(gateway, "desk").rest("GET", "/files/a").status_code == 503
    site.launch("--drain-notice", 0, env={"TOOLSCORE_HOME": site.home})
    eventually(lambda: Agent(gateway, "desk").rest("GET", "/files/a").content == b"in the old home")


def test_a_database_that_cannot_be_used_is_explained_without_its_password(site, postgres):
    latin = postgres.new_database(options="ENCODING 'LATIN1'")
    for url, status, reason in (
        (f"mysql://me:{PASSWORD}@127.0.0.1/db", 2, "must look like postgresql://"),
        (f"postgresql://me:{PASSWORD}%zz@127.0.0.1/db", 2, "% as %25"),
        (f"postgresql://me:x@{PASSWORD}@127.0.0.1/db", 2, "@ as %40"),
        (f"postgres://me:{PASSWORD}@127.0.0.1:{free_port()}/db", 1, "refused"),
        (postgres.url("missing"), 1, 'database "missing" does not exist'),
        (latin.replace(PASSWORD, f"{PASSWORD}x"), 1, "password authentication failed"),
        (latin.replace("postgresql:", "postgresql+psycopg:"), 1, "ENCODING 'UTF8'"),
    ):
        said = site.run("agents", "list", env={URL: url}, status=status).stderr
        assert reason in said
        assert PASSWORD not in said


@pytest.mark.parametrize("trouble", ["stopped", "frozen"])
def test_while_it_is_down_calls_that_do_not_need_it_go_on_and_no_record_is_lost(site, fragile, trouble):
    site.env[URL] = fragile.new_database()
    policy = {"*": {"allow": ["*"], "ask": ["p_big"], "callsPerMinute": 1000, "maxConcurrentCalls": 1}}
    site.manifest({"p": puppet(), "own": puppet(scope="workspace")}, agents=policy)
    pair = launch_replicas(site, "--drain-notice", 0)
    known, unused = add_agent(pair[0], "known"), add_agent(pair[0], "unused")
    clients = [each.connect(key=known) for each in pair]
    (pid,) = {each.value("own_whoami")["pid"] for each in clients}
    with getattr(fragile, trouble)():
        assert pair[0].http.get("/api/v1/tools", headers=bearer(unused)).status_code == 503
        for gateway, client in zip(pair, clients, strict=True):
            assert client.value("p_echo", during=True) == {"during": True}
            assert client.value("own_whoami")["pid"] == pid
            assert gateway.http.get("/readyz").status_code == 200
        assert "nobody can be asked" in clients[0].failure("p_big", size=1)
        pair[0].says("their records wait in memory")
    eventually(lambda: pair[0].http.get("/api/v1/tools", headers=bearer(unused)).status_code == 200)
    eventually(lambda: site.sql("SELECT count(*) FROM calls") == 7)
    eventually(lambda: not clients[1].call("p_echo").get("isError"))
    assert [len(admin(each, "replicas")) for each in pair] == [2, 2]


def test_a_key_is_believed_for_only_so_long(site, fragile):
    site.env[URL] = fragile.new_database()
    site.manifest({})
    hurried = "import toolscore.gateway.auth.keys as k, toolscore.cli.main as m; k.OUTAGE_SECONDS /= 100; m.main()"
    gateway = site.launch(command=[sys.executable, "-c", hurried])
    headers = bearer(add_agent(gateway, "ann"))
    assert gateway.http.get("/api/v1/tools", headers=headers).status_code == 200
    with fragile.stopped():
        eventually(lambda: gateway.http.get("/api/v1/tools", headers=headers).status_code == 503)
        assert gateway.http.get("/api/v1/tools", headers=bearer()).status_code == 200
