"""A user's folder and home, with the commands that they would type there."""

import contextlib
import json
import os
import re
import ssl
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from pathlib import Path

import httpx2
import psutil

from tests.support.forking import TOOLSCORE, start
from tests.support.wire import PATIENCE, HttpWire, StdioWire

WINDOWS = sys.platform == "win32"
VENV_PYTHON = "env/Scripts/python.exe" if WINDOWS else "env/bin/python"  # of an environment named `env`
SERVERS = Path(__file__).parents[1] / "fixtures" / "servers"
ALLOW_ALL = {"*": {"allow": ["*"]}}  # for every agent
KEY, ADMIN_TOKEN = "the-default-agents-key", "the-admin-token"
PYTHON_WARNING = re.compile(r"(?m)^(\S+:\d+: )?[A-Z]\w+Warning: ")


def eventually(condition):
    """For what raises no event that a test could wait on, such as a file's growth or a process's end."""
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return outcome


def plain_client(url=""):
    """For plain HTTP. It trusts no certificate, because loading them takes longer than most requests do."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx2.Client(base_url=url, verify=tls, trust_env=False, timeout=PATIENCE)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def puppet(*flags, **settings):
    return {"command": sys.executable, "args": ["-I", "-S", str(SERVERS / "puppet.py"), *map(str, flags)], **settings}


def with_limits(changed):
    """The `toolscore` command, with other values for some constants of `protocol/limits.py`."""
    script = f"from toolscore.protocol import limits; vars(limits).update({changed}); "
    return [sys.executable, "-c", script + "import runpy; runpy.run_module('toolscore', run_name='__main__')"]


class Journal:
    """What a puppet has noted."""

    def __init__(self, path):
        self.path = path

    def __str__(self):
        return str(self.path)

    def events(self, kind):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [event for event in map(json.loads, lines) if kind in event]

    @property
    def starts(self):
        return len(self.events("started"))

    def received(self, method):
        return [event["received"] for event in self.events("received") if event["received"].get("method") == method]

    def await_call(self, tool, count=1):
        def calls():
            found = [each for each in self.received("tools/call") if each["params"]["name"] == tool]
            return found if len(found) >= count else None

        return eventually(calls)[count - 1]


class Program:
    """A process whose output can be waited for."""

    def __init__(self, command, **options):
        self.process = start(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
        self.output, self._ended, self._grown = "", False, threading.Condition()
        threading.Thread(target=self._read, daemon=True).start()

    def says(self, pattern):
        with self._grown:
            self._grown.wait_for(lambda: self._ended or re.search(pattern, self.output), PATIENCE)
            match = re.search(pattern, self.output)
            assert match, f"{pattern!r} was not said:\n{self.output}"
        return match

    def finish(self):
        """Its exit status, once all of its output is in."""
        with self._grown:
            self._grown.wait_for(lambda: self._ended, PATIENCE)
        return self.process.wait(PATIENCE)

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                with self._grown:
                    self.output += line.decode(errors="replace").replace(os.linesep, "\n")
                    self._grown.notify_all()
        with self._grown:
            self._ended = True
            self._grown.notify_all()


class Launched(Program):
    def __init__(self, site, command, **options):
        super().__init__(command, **options)
        self.site = site
        site.cleanup.callback(self._finish)
        self.url = self.says(r"listening on (http://\S+)/mcp")[1]
        self.http = site.cleanup.enter_context(plain_client(self.url))

    def connect(self, era="handshake", route="/mcp", key=KEY, **options):
        return self.site.keep(HttpWire(self.url + route, era, key, **options)).open()

    def post(self, body, route="/mcp", **headers):
        defaults = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        sent = {name: value for name, value in (defaults | given).items() if value is not None}
        return self.http.post(route, content=json.dumps(body) if isinstance(body, dict | list) else body, headers=sent)

    def status(self, server):
        answer = self.http.get("/api/v1/admin/servers", headers={"authorization": f"Bearer {ADMIN_TOKEN}"})
        return next(each for each in answer.json() if each["name"] == server)

    def await_state(self, server, state):
        return eventually(lambda: (status := self.status(server))["state"] == state and status)

    def _finish(self):
        self.stop()
        for sign in ("Traceback", "never retrieved", "never awaited", "Background work failed", "Could not answer"):
            assert sign not in self.output, self.output
        assert not PYTHON_WARNING.search(self.output), self.output


class Site:
    def __init__(self, root):
        self.folder, self.home, self.user_home = root / "project", root / "home", root / "user"
        self.folder.mkdir()
        self.user_home.mkdir()
        self.cleanup = contextlib.ExitStack()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TOOLSCORE", "XDG"))}
        keys = {"TOOLSCORE_KEY": KEY, "TOOLSCORE_ADMIN_TOKEN": ADMIN_TOKEN}
        self.env = {**inherited, **keys, "TOOLSCORE_HOME": str(self.home), "HOME": str(self.user_home)}
        self.env["DOCKER_HOST"] = f"unix://{root}/no-engine"  # never the machine's own
        if WINDOWS:
            self.env |= {"USERPROFILE": str(self.user_home), "APPDATA": str(self.user_home / "AppData" / "Roaming")}
            self.env["DOCKER_HOST"] = "npipe:////./pipe/no-engine"

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict | list):
            content = json.dumps(content, indent=2)
        draft = path.with_name(f".{path.name}.draft")
        draft.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return draft.replace(path)

    def manifest(self, servers, **top_level):
        return self.write("mcp_servers.json", {"mcpServers": servers, **top_level})

    def journal(self, name="journal"):
        return Journal(self.folder.parent / name)

    def run(self, *arguments, status=0, input=b"", env=None, cwd=None):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with start([*TOOLSCORE, *arguments], self._environment(env), cwd or self.folder, **pipes) as process:
            try:
                said = process.communicate(input, 2 * PATIENCE)
            finally:
                process.kill()
        done = subprocess.CompletedProcess(arguments, process.returncode, *(each.decode() for each in said))
        assert done.returncode == status, f"{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr or "--debug" in arguments
        assert not PYTHON_WARNING.search(done.stderr), done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def new_agent(self, name):
        return self.run("agents", "add", name).stdout.strip()

    def launch(self, *arguments, env=None, command=TOOLSCORE):
        return Launched(
            self, [*command, "launch", "--port", 0, *arguments], env=self._environment(env), cwd=self.folder
        )

    def stdio(self, *arguments, era="handshake", env=None, **options):
        command = [*TOOLSCORE, "launch", "--stdio", *map(str, arguments)]
        return self.keep(StdioWire(command, era, self._environment(env), self.folder, **options))

    def start(self, command, env=None):
        program = Program(command, env=self._environment(env), cwd=self.folder)
        self.cleanup.callback(program.stop)
        return program

    def remote_puppet(self, *flags, port=0):
        entry = puppet("--http", port, *flags)
        program = self.start([entry["command"], *entry["args"]])
        program.port = int(program.says(r"^(\d+)\n")[1])
        program.url = f"http://127.0.0.1:{program.port}/mcp"
        return program

    def keep(self, wire):
        self.cleanup.callback(wire.close)
        return wire

    @contextlib.contextmanager
    def database(self, file="toolscore.db"):
        """A transaction in its store, whichever that is."""
        import sqlalchemy

        url = self.env.get("TOOLSCORE_DATABASE_URL", f"sqlite:///{self.home / file}")
        engine = sqlalchemy.create_engine(
            url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sqlalchemy.NullPool
        )
        with engine.begin() as connection:
            yield connection

    def sql(self, statement, file="toolscore.db"):
        """The first value of its result, or else how many rows it changed."""
        with self.database(file) as connection:
            result = connection.exec_driver_sql(statement)
            return result.scalar() if result.returns_rows else result.rowcount

    def gateway_pids(self):
        """The process ids of this home's gateways, those that `launch --stdio` started among them."""
        pids = [int(path.stem.partition("-")[0]) for path in self.home.glob("run/*.json")]
        return list(filter(is_alive, pids))

    def close(self):
        self.cleanup.close()
        eventually(lambda: not self.gateway_pids())

    def _environment(self, changes):
        return {name: str(value) for name, value in (self.env | (changes or {})).items() if value is not None}


@contextlib.contextmanager
def temporary_site():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Site(Path(folder))) as site:
        yield site
