"""The gateway under test: its manifest, and launching and killing it."""

import contextlib
import json

import psutil

from tests.support.people import Provider, RemotePersonalServer, personal_server
from tests.support.site import ALLOW_ALL, Launched, Site, plain_client, puppet
from tests.support.web import free_port

DISK_CAP_MB = 16
RECORDS_MB = 100  # so that retention is at work too
_TOOLS = "from toolscore import tool\n@tool\ndef echo(token: str, padding: str = '') -> str: return token\n"


class Gateway:
    """One gateway after another, all with the same home and port. A `life` is the time for which one of them runs."""

    launched: Launched
    process: psutil.Process

    def __init__(self, site: Site, episode_timeout: float) -> None:
        self.episode_timeout = episode_timeout
        self.site, self.port = site, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = site.cleanup.enter_context(plain_client(self.url))
        self.pids: list[int] = []
        self.is_killed = False
        self.provider = Provider(site)
        self.personal_remote = RemotePersonalServer(site, self.provider)
        site.write("mine.py", _TOOLS)
        self._servers = {
            **{name: {"builtin": name} for name in ("files", "shell", "workspace", "memory")},
            "old": puppet(),
            "new": puppet("--era", "stateless"),
            "mine": {"python": "mine.py"},
            "web": {"url": site.remote_puppet().url},
            "own": puppet(scope="workspace"),
            "killed": puppet(),
            "hung": puppet(timeout=1),
            "flooded": puppet("--era", "stateless"),
            "edited": puppet(),
            "notes": personal_server(),
            "drive": {"url": self.personal_remote.url, "oauth": {"perAgent": True}},
        }
        self._settings = {
            "agents": {**ALLOW_ALL, "careful": {"allow": ["*"], "ask": "old_echo"}},
            "approvals": {"wait": 0, "timeout": 86400},
            "episodes": {"idleTimeout": episode_timeout},
            "records": {"maxSizeMb": RECORDS_MB},
            "sandbox": {"spares": 0, "diskMb": DISK_CAP_MB, "packages": []},
            "signIn": {"url": self.url},
        }

    @property
    def life(self) -> int:
        return len(self.pids)

    def write_manifest(self, *, is_broken: bool = False, **changed_servers: dict) -> None:
        text = json.dumps({"mcpServers": self._servers | changed_servers, **self._settings})
        self.site.write("mcp_servers.json", text[:-1] if is_broken else text)

    def launch(self) -> None:
        self.write_manifest()
        self.launched = self.site.launch("--port", self.port)
        self.process = psutil.Process(self.launched.process.pid)
        self.pids.append(self.process.pid)
        self.is_killed = False

    def kill(self) -> None:
        self.is_killed = True
        self.process.kill()

    def family(self) -> list[psutil.Process]:
        """Every process that was started with this home and is still running, whoever its parent now is."""
        found = set()
        for each in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if each.pid == self.process.pid or (each.ppid() == 1 and self._is_of_this_site(each)):
                    found |= {each, *each.children(recursive=True)}
        return list(found - {self.process})

    def _is_of_this_site(self, process: psutil.Process) -> bool:
        return any(str(self.site.home.parent) in each for each in (process.cwd(), *process.cmdline()))
