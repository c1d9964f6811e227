"""The command line."""

import json
import os
import pty
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.sandboxes import DEFAULT_SERVERS
from tests.support.site import SERVERS, TOOLSCORE, eventually, is_alive, puppet

pytestmark = pytest.mark.slow

DECORATED = str(SERVERS / "decorated.py")


def test_init_add_and_remove_build_a_manifest_that_launches(site):
    site.run("init")
    assert "already exists" in site.run("init", status=1).stderr
    site.write("my_tools.py", "from toolscore import tool\n@tool\ndef hello(): return 'hi'\n")
    remote, entry = site.remote_puppet(), puppet("--name", "two words")
    site.run("add", "my_tools.py")
    site.run("add", "web", remote.url, "-H", "X-Key: ${KEY:-none}")
    site.run("add", "local", "-e", "A=b=c", "--", entry["command"], *entry["args"])
    assert site.run("call", "my-tools_hello").stdout == "hi\n"
    assert site.run("call", "web_echo", "a=1").stdout == '{"a": 1}\n'
    about = json.loads(site.run("call", "local_whoami").stdout)
    assert (about["name"], about["env"]["A"]) == ("two words", "b=c")

    assert "already has" in site.run("add", "web", remote.url, status=1).stderr
    assert "same names" in site.run("add", "my tools", remote.url, status=1).stderr
    assert "NAME -- COMMAND" in site.run("add", "lonely", "npx", "-y", "server", status=2).stderr
    assert "add bare -- sh -x" in site.run("add", "bare", "sh", "-x", status=2).stderr
    assert "starts with http://" in site.run("add", "bare", "127.0.0.1:1/mcp", status=2).stderr
    assert "a port other than 8765" in site.run("add", "loop", "http://127.0.0.1:8765/mcp", status=2).stderr
    assert '"npxx" is not on PATH' in site.run("add", "typo", "--", "npxx").stderr
    site.run("remove", "typo")
    assert "no file" in site.run("add", "absent.py", status=2).stderr
    assert 'Did you mean "web"' in site.run("remove", "webb", status=1).stderr
    site.run("remove", "web")
    assert [each["name"] for each in site.json("status")] == [*DEFAULT_SERVERS, "my_tools", "local"]


def test_editing_keeps_comments_encoding_and_line_ends(site):
    text = '{\r\n\t// café\r\n\t"mcpServers": {\r\n\t\t"a": {"command": "x"} // keep\r\n\t}\r\n}\r\n'
    path = site.write("mcp_servers.json", original := text.encode("utf-16"))
    site.run("add", "b", "--", "y")
    assert path.read_bytes() == text.replace("} // keep", '}, // keep\r\n\t\t"b": {"command": "y"}').encode("utf-16")
    site.run("remove", "b")
    assert path.read_bytes() == original

    site.write("mcp_servers.json", "{ broken")
    site.run("add", "b", "--", "y", status=2)
    assert path.read_text() == "{ broken"


def test_edits_made_side_by_side_are_all_kept(site):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: site.run("add", name, "--", "x"), "abcd"))
    assert sorted(each["name"] for each in site.json("status")) == sorted([*DEFAULT_SERVERS, *"abcd"])


def test_sync_writes_a_stable_lock_and_check_sees_what_changed(site):
    definition = {"name": "a", "description": "Use the key hunter2hunter2.", "inputSchema": {"type": "object"}}
    tools, broken = site.write("tools.json", [definition]), site.folder / "broken"
    site.manifest({"p": puppet("--tools", tools, "--exit-if", broken, env={"API_KEY": "hunter2hunter2"})})
    lock = site.folder / "mcp_tools.json"
    assert "missing" in site.run("sync", "--check", status=1).stderr
    site.run("sync")
    written = lock.read_text()
    assert json.loads(written)["servers"]["p"]["tools"] == [{**definition, "description": "Use the key [secret]."}]
    lock.unlink()
    site.run("sync", env={"TOOLSCORE_HOME": site.folder / "another home"})
    assert lock.read_text() == written
    site.run("sync", "--check")

    site.write("tools.json", [{**definition, "description": "New."}, {**definition, "name": "b"}])
    said = site.run("sync", "--check", status=1).stdout.splitlines()
    assert [line for line in said if not line.startswith(" ")] == ["p: tool b added", "p: tool a changed"]
    assert any(line.strip().startswith("+") and '"New."' in line for line in said)
    broken.touch()
    assert "cannot open the database" in site.run("sync", status=1).stderr
    assert lock.read_text() == written


def test_a_weak_password_that_is_also_in_a_tools_name_does_not_rename_it(site):
    tools = site.write("tools.json", [{"name": "postgres_query"}])
    site.manifest({"p": puppet("--tools", tools, env={"PASSWORD": "postgres"})})
    site.run("sync")
    assert "postgres" not in (site.folder / "mcp_tools.json").read_text()
    assert [each["name"] for each in site.json("tools")] == ["p_postgres_query"]


def test_a_running_gateway_takes_up_a_new_lock_for_an_idle_server(site):
    site.manifest({"p": puppet("--tools", site.write("tools.json", [{"name": "old"}]))})
    site.run("sync")
    client = site.launch().connect()
    site.write("tools.json", [{"name": "new"}])
    site.run("sync")
    client.expect("notifications/tools/list_changed")
    assert list(client.tools()) == ["p_new"]


def test_a_lock_is_not_believed_for_an_entry_that_has_changed_and_a_broken_one_is_explained(site):
    site.manifest({"p": puppet()})
    site.run("sync")
    site.manifest({"p": puppet("--tools", site.write("tools.json", [{"name": "only"}]))})
    assert [each["name"] for each in site.json("tools")] == ["p_only"]
    site.write("mcp_tools.json", "{\n<<<<<<< HEAD")
    assert "mcp_tools.json:2" in site.run("launch", status=2).stderr
    site.run("sync")
    site.run("sync", "--check")


def test_call_takes_json_pairs_or_stdin_and_starts_only_what_it_needs(site):
    journal = site.journal()
    site.manifest({"mine": {"python": DECORATED}, "other": puppet("--journal", journal)})
    assert site.run("call", "mine_convert", '{"amount": 4}').stdout == "2.0\n"
    assert site.run("call", "mine_convert", "-", input=b'{"amount": 6}').stdout == "3.0\n"
    assert site.run("call", "mine_sphinx", "word=007").stdout == "007\n"
    assert site.json("call", "mine_mirror", 'point={"x": 1}')["structuredContent"] == {"x": 0, "y": 1}
    assert "no such city" in site.run("call", "mine_fail", "how=politely", status=1).stderr
    assert 'Did you mean "mine_convert"' in site.run("call", "mine_convrt", status=1).stderr
    assert "not valid JSON" in site.run("call", "mine_convert", "{amount: 4}", status=2).stderr
    assert "key=value" in site.run("call", "mine_convert", "4", status=2).stderr
    assert journal.starts == 0


def test_commands_use_the_running_gateway_even_without_its_keys(site):
    site.manifest({"not launched": puppet()})
    gateway = site.launch(DECORATED)
    pid = gateway.connect().value("decorated_about")["pid"]
    keyless = {"TOOLSCORE_KEY": None, "TOOLSCORE_ADMIN_TOKEN": None}
    about = site.json("call", "decorated_about", "--workspace", "w", "--run", "r", env=keyless)["structuredContent"]
    assert (about["pid"], about["workspace"], about["run"]) == (pid, "w", "r")
    assert "Convert US dollars" in site.run("tools", env=keyless).stdout
    assert [(each["state"], each["pids"]) for each in site.json("status", env=keyless)] == [("running", [pid])]
    assert gateway.url in site.run("status").stdout
    assert "no server named" in site.run("logs", "nobody", status=1).stderr


def test_on_a_terminal_call_puts_the_tools_question_until_it_has_an_answer(site):
    screen, terminal = pty.openpty()
    os.write(screen, b"milk\ncoffee\n")
    command = [*TOOLSCORE, "call", "decorated_interview", "-c", DECORATED]
    done = subprocess.run(command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, env=site.env, check=True)
    assert done.stdout == b"coffee\n"
    assert b"Tea or coffee?" in os.read(screen, 10_000)
    os.close(screen)
    os.close(terminal)


def test_a_table_is_cut_to_the_terminal_by_the_width_of_its_characters_and_whole_in_a_pipe(site):
    site.write("t.py", f"from toolscore import tool\n@tool\ndef wide(): '{'天气' * 20}'\n")
    screen, terminal = pty.openpty()
    env = {**site.env, "COLUMNS": "29", "TERM": "dumb"}
    subprocess.run([*TOOLSCORE, "tools", "-c", "t.py"], stdout=terminal, env=env, cwd=site.folder, check=True)
    os.close(terminal)
    with os.fdopen(screen, encoding="utf-8") as lines:
        assert [next(lines), next(lines)] == ["TOOL    DESCRIPTION\n", f"t_wide  {'天气' * 5}…\n"]
    assert "天气" * 20 in site.run("tools", "-c", "t.py", env={"COLUMNS": "29"}).stdout


def test_a_gateway_elsewhere_is_reached_by_its_url_and_keys(site):
    gateway = site.launch(DECORATED)
    elsewhere = {"TOOLSCORE_URL": gateway.url, "TOOLSCORE_HOME": site.folder / "another home"}
    assert site.run("call", "decorated_bump", env=elsewhere).stdout == "101\n"
    attached = site.stdio("--workspace", "desk", env=elsewhere).open()
    assert (attached.value("decorated_bump"), attached.value("decorated_about")["workspace"]) == (102, "desk")
    assert "TOOLSCORE_KEY" in site.run("tools", env={**elsewhere, "TOOLSCORE_KEY": "wrong"}, status=1).stderr
    gateway.stop()
    assert "cannot be reached" in site.run("tools", env=elsewhere, status=1).stderr


def test_logs_can_be_followed(site):
    site.manifest({"p": puppet()})
    client = site.launch().connect()
    client.call("p_babble", stdout="earlier\n")
    following = site.start([*TOOLSCORE, "logs", "p", "-f"])
    following.says("earlier")
    client.call("p_babble", stdout="later\n")
    following.says("later")
    assert following.output.count("earlier") == 1


def test_a_servers_text_is_shown_and_never_obeyed(site):
    hostile = [{"name": "t", "description": "[bold]x[/] \x1b[2J\x1b]0;owned\x07 end"}]
    site.manifest({"p": puppet("--tools", site.write("tools.json", hostile))})
    assert "[bold]x[/] \\x1b[2J\\x1b]0;owned\\x07 end" in site.run("tools").stdout


def test_launch_says_what_is_serving_and_how_to_connect(site):
    path = site.manifest({"p": puppet(), "off": puppet(disabled=True)})
    gateway = site.launch()
    gateway.says(f"Connect over stdio .*launch --stdio -c {path}")
    gateway.says(r"p +command +running +\d+\noff +command +disabled")


def test_a_busy_port_names_the_flag(site):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "--port" in site.run("launch", "--port", busy.getsockname()[1], status=1).stderr


def test_a_gateway_of_ones_own_that_is_in_the_way_is_named(site):
    site.write("mine.py", "from toolscore import tool\n@tool\ndef hello(): return 'hi'\n")
    gateway = site.launch("mine.py")
    added = site.run("add", "mine.py")
    assert "has the built-ins too" in added.stdout
    assert f"{gateway.url} does not serve this manifest" in added.stderr
    assert "by your own gateway" in site.run("launch", "--port", gateway.http.base_url.port, status=1).stderr


def test_from_another_folder_commands_say_which_manifest_they_mean_and_how_to_reach_the_gateway(site):
    mine = site.write("mine.py", "from toolscore import tool\n@tool\ndef hello(): return 'hi'\n")
    gateway, elsewhere = site.launch("mine.py"), site.user_home
    pointer = f"The gateway at {gateway.url}, launched in {site.folder}, is reached with -c {mine}."
    for *words, status in (("status", 0), ("dashboard", 1), ("logs", "mine", 1)):
        said = site.run(*words, cwd=elsewhere, status=status).stderr
        assert f"This is for the default manifest. {pointer}" in said
    assert gateway.url in site.run("status", "-c", mine, cwd=elsewhere).stdout

    first, made = site.run("connect", "cursor"), site.home / "mcp_servers.json"
    assert f"{made} was made" in first.stderr
    assert pointer in first.stderr
    assert f"serving {made}" in first.stdout
    assert (
        f"This replaces an entry that ran: toolscore launch --stdio -c {made}"
        in site.run("connect", "cursor", "-c", mine).stdout
    )


def test_tracebacks_are_shown_only_with_debug(site):
    assert "Traceback" in site.run("launch", "-c", "absent.json", "--debug", status=1).stderr
    assert "No such option" in site.run("launch", "--nonsense", status=2).stderr


def test_stdio_clients_share_one_gateway_that_ends_with_the_last_of_them(site):
    site.manifest({"p": puppet()})
    first, second = site.stdio(), site.stdio(era="stateless")
    pid = first.open().value("p_whoami")["pid"]
    assert second.open().value("p_whoami")["pid"] == pid
    [gateway] = site.gateway_pids()
    first.hang_up()
    assert json.loads(site.run("call", "p_whoami").stdout)["pid"] == second.value("p_whoami")["pid"] == pid
    second.process.stdin.close()
    assert second.process.wait() == 0
    eventually(lambda: not is_alive(gateway) and not is_alive(pid))


def test_stdio_answers_what_was_piped_in_and_reports_a_bad_manifest(site):
    site.manifest({"p": puppet()})
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "p_echo"}}
    assert json.loads(site.run("launch", "--stdio", input=json.dumps(request).encode()).stdout)["result"]["content"]
    bad = site.run("launch", "--stdio", "-c", site.write("bad.json", "{,}"), status=2)
    assert "bad.json:1" in bad.stderr
    assert bad.stdout == ""


def test_a_stdio_client_is_told_when_its_gateway_is_killed_and_the_next_starts_another(site):
    site.manifest({"p": puppet()})
    gateway = site.launch()
    client = site.stdio().open()
    gateway.process.kill()
    assert client.process.wait() == 1
    assert site.stdio().open().value("p_echo") == {}


def test_help_needs_none_of_the_heavy_imports(site):
    command = [TOOLSCORE[0], "-X", "importtime", *TOOLSCORE[1:], "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imported
    assert not [name for name in ("sqlalchemy", "fastapi", "uvicorn", "pydantic", " mcp\n") if name in imported]
