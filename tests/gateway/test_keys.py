"""Keys, secrets, and the checks on Host and Origin."""

import os
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.site import ADMIN_TOKEN, ALLOW_ALL, KEY, TOOLSCORE, Site, eventually, puppet

LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.fixture(scope="module")
def gateway(shared_site):
    shared_site.manifest({"p": puppet()}, agents=ALLOW_ALL)
    return shared_site.launch("--allow-host", "tools.example", "--allow-origin", "https://app.example")


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("header", [None, "Bearer wrong", "Bearer", f"Basic {KEY}", f"Bearer {ADMIN_TOKEN}"])
@pytest.mark.parametrize("route", ["/mcp", "/mcp/p", "/mcp/nobody"])
def test_without_an_agents_key_nothing_is_served(gateway, route, header):
    answer = gateway.post(LIST, route, authorization=header)
    assert answer.status_code == 401
    assert answer.headers["www-authenticate"].startswith("Bearer")


def test_a_right_key_without_its_scheme_is_not_called_unknown(gateway):
    assert "the word Bearer" in gateway.post(LIST, authorization=KEY).text


def test_an_agents_key_never_opens_management(gateway):
    statuses = [
        gateway.http.get("/api/v1/admin/servers", headers=headers).status_code
        for headers in ({}, {"authorization": f"Bearer {KEY}"}, {"authorization": f"Bearer {ADMIN_TOKEN}"})
    ]
    assert statuses == [401, 401, 200]


@pytest.mark.stores
def test_a_new_key_works_at_once_and_is_stored_only_as_a_hash(gateway):
    site = gateway.site
    [key] = site.run("agents", "add", "ada").stdout.splitlines()
    assert gateway.connect(key=key).value("p_echo", a=1) == {"a": 1}
    assert key.encode() not in everything_in(site.home)
    assert "already exists" in site.run("agents", "add", "ada", status=1).stderr
    assert "letters" in site.run("agents", "add", "a/b", status=2).stderr

    site.run("agents", "revoke", "ada")
    eventually(lambda: gateway.post(LIST, authorization=f"Bearer {key}").status_code == 401)
    assert {"default": "active", "ada": "revoked"}.items() <= {
        each["name"]: each["state"] for each in site.json("agents", "list")
    }.items()
    assert gateway.post(LIST, authorization=f"Bearer {site.new_agent('ada')}").status_code == 200
    assert 'Did you mean "ada"' in site.run("agents", "revoke", "adda", status=1).stderr


def test_a_session_belongs_to_the_agent_that_opened_it(gateway):
    session = gateway.connect().headers["mcp-session-id"]
    other = gateway.site.new_agent("eve")
    assert gateway.post(LIST, mcp_session_id=session).status_code == 200
    assert gateway.post(LIST, mcp_session_id=session, authorization=f"Bearer {other}").status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "evil.example"}, 403),
        ({"host": "127.0.0.1.evil.example"}, 403),
        ({"host": "evil.example@127.0.0.1"}, 403),
        ({"origin": "http://evil.example"}, 403),
        ({"origin": "http://localhost.evil.example"}, 403),
        ({"origin": "null"}, 403),
        ({"content_type": "text/plain"}, 415),
        ({"toolscore_workspace": "../other"}, 400),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"host": "tools.example"}, 200),
        ({"origin": "https://app.example"}, 200),
    ],
)
def test_other_sites_pages_are_kept_out(gateway, headers, status):
    assert gateway.post(LIST, **headers).status_code == status


def test_an_allowed_origin_gets_its_preflight_answered(gateway):
    headers = {"origin": "https://app.example", "access-control-request-method": "POST"}
    assert gateway.http.options("/mcp", headers=headers).headers["access-control-allow-origin"] == "https://app.example"


def test_a_page_from_an_allowed_origin_may_read_why_it_was_refused(gateway):
    refusal = gateway.post(LIST, origin="https://app.example", authorization=None)
    assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (401, "https://app.example")
    assert refusal.headers["www-authenticate"].startswith("Bearer")
    assert "www-authenticate" in refusal.headers["access-control-expose-headers"].split(", ")


def test_probes_need_no_key(gateway):
    gateway.connect().tools()
    assert [gateway.http.get(route).status_code for route in ("/healthz", "/readyz")] == [200, 200]


def test_no_auth_admits_keyless_callers_and_leaves_management_locked(site):
    site.manifest({"p": puppet()})
    gateway = site.launch("--no-auth")
    assert gateway.connect(key=None).value("p_echo") == {}
    assert gateway.post(LIST, authorization="Bearer wrong").status_code == 401
    assert gateway.http.get("/api/v1/admin/servers").status_code == 401
    assert "loopback" in site.run("launch", "--no-auth", "--host", "0.0.0.0", status=2).stderr


@pytest.mark.posix("file modes and a terminal")
def test_keys_are_made_on_first_use_kept_private_and_shown_only_on_a_terminal(site):
    unset = {"TOOLSCORE_KEY": None, "TOOLSCORE_ADMIN_TOKEN": None}
    gateway = site.launch(env=unset)
    gateway.says("Connect over stdio")
    key = (site.home / "key").read_text().strip()
    assert key not in gateway.output
    assert gateway.post(LIST, authorization=f"Bearer {key}").status_code == 200
    for name in ("key", "admin-token", "secret-key", "toolscore.db"):
        assert (site.home / name).stat().st_mode & 0o077 == 0

    screen, terminal = os.openpty()
    env = {name: value for name, value in site.env.items() if name not in unset}
    with subprocess.Popen([*TOOLSCORE, "launch", "--port", "0"], stdout=terminal, env=env, cwd=site.folder) as process:
        os.close(terminal)
        with os.fdopen(screen, "rb") as lines:
            assert key.encode() in next(line for line in lines if b"Bearer" in line)
            process.terminate()

    site.run("agents", "revoke", "default", env=unset)
    eventually(lambda: gateway.post(LIST, authorization=f"Bearer {key}").status_code == 401)


@pytest.mark.slow
@pytest.mark.stores
def test_a_secret_reaches_its_server_and_is_nowhere_in_the_clear(site):
    value = "s3cr3t ${NOT_A_VARIABLE} é"
    site.run("secrets", "set", "token", input=f"{value}\r\n".encode())
    site.manifest({"p": puppet(env={"TOKEN": "${secret:token}"})})
    gateway = site.launch()
    client = gateway.connect()
    assert client.value("p_whoami")["env"]["TOKEN"] == value
    client.call("p_babble", stdout=f"my token is {value}\n")
    site.run("sync")
    assert "my token is [secret]" in site.run("logs", "p").stdout
    assert b"s3cr3t" not in everything_in(site.home) + everything_in(site.folder)
    assert [each["name"] for each in site.json("secrets", "list")] == ["token"]

    site.run("secrets", "set", "token", "another value")
    eventually(lambda: client.value("p_whoami")["env"]["TOKEN"] == "another value")

    gateway.stop()
    assert "another key" in site.run("launch", env={"TOOLSCORE_SECRET_KEY": "wrong"}, status=2).stderr
    site.run("secrets", "remove", "token")
    assert "toolscore secrets set token" in site.run("launch", status=2).stderr


def test_commands_that_open_a_new_home_together_migrate_it_once(tmp_path):
    site = Site(tmp_path)
    with ThreadPoolExecutor() as pool:
        keys = set(pool.map(site.new_agent, "abcd"))
    assert len(keys) == 4
    assert [each["name"] for each in site.json("agents", "list")] == ["default", *"abcd"]


@pytest.mark.stores
def test_the_migrations_produce_the_tables_that_the_code_expects(site):
    from alembic.autogenerate import compare_metadata
    from alembic.migration import MigrationContext
    from alembic.script import ScriptDirectory

    from toolscore.store import database, tables

    assert ScriptDirectory(str(database.MIGRATIONS)).get_current_head() == tables.REVISION
    with site.database() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_store_that_is_newer_or_damaged_is_explained_and_left_alone(site):
    path = site.home / "toolscore.db"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer ToolScore" in site.run("agents", "list", status=1).stderr
    path.write_bytes(b"not a database" * 100)
    assert "toolscore.db cannot be used" in site.run("agents", "list", status=1).stderr
    assert path.read_bytes() == b"not a database" * 100
