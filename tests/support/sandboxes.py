"""Gateways with the built-in servers, and an agent at work in one workspace."""

import contextlib
import itertools
import os
import re
import subprocess
from dataclasses import dataclass
from urllib.parse import quote

from tests.support.externals import Unavailable
from tests.support.site import KEY, eventually
from tests.support.wire import PATIENCE, text_of

BUILTINS = {name: {"builtin": name} for name in ("code", "shell", "files")}
DEFAULT_SERVERS = [*BUILTINS, "browser", "workspace", "search", "memory", "registry", "human"]
_numbers = itertools.count()


@dataclass
class Backend:
    settings: dict
    env: dict

    @property
    def name(self):
        return self.settings["backend"]

    def manifest(self, site, servers=None, **settings):
        site.env.update(self.env)
        return site.manifest({**BUILTINS, **(servers or {})}, sandbox={**self.settings, **settings})

    def launch(self, site, *arguments, servers=None, env=None, env_inside=None, **settings):
        self.manifest(site, servers, **settings, **({"env": env_inside} if env_inside else {}))
        return site.launch(*arguments, env=env)


def without_cgroups(command):
    script = 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"'
    return ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c", script, "sh", *command]


@contextlib.contextmanager
def small_disk(folder, size):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "none", folder], check=False).returncode:
        raise Unavailable("Mounting a small disk takes root.")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Agent:
    def __init__(self, gateway, workspace=None, key=KEY, patience=PATIENCE):
        self.workspace = workspace or f"work-{next(_numbers)}"
        self.mcp = gateway.connect("stateless", f"/mcp?workspace={self.workspace}", key)
        self.mcp.patience = patience
        self.call, self.text, self.failure = self.mcp.call, self.mcp.text, self.mcp.failure
        self._http, self._key = gateway.http, key

    def python(self, code, **options):
        return self.text("code_run", code=code, **options)

    def sh(self, command, **options):
        """The output of a command that succeeds."""
        output, _, status = self.text("shell_run", command=command, **options).rpartition("\n")
        assert status.endswith("exit status 0]"), status
        return output

    def attempt(self, command, **options):
        return text_of(self.call("shell_run", command=command, **options))

    def eventually(self, command, wanted):
        return eventually(lambda: wanted in (output := self.attempt(command)) and output)

    def job(self, command, until, **options):
        """Its number, once it has printed `until`."""
        said = self.text("shell_run", command=command, **{"background": True, **options})
        number = int(re.search(r"\[job (\d+)", said)[1])
        eventually(lambda: until in said or until in self.text("shell_read", job=number, timeout=0.1))
        return number

    def output_of(self, job):
        """All of it, once it has ended."""
        self.call("shell_read", job=job, timeout=PATIENCE - 1)
        return text_of(self.call("shell_read", job=job))

    def rest(self, method, route="", content=None, **headers):
        url = f"/api/v1/workspaces/{self.workspace}{route}"
        return self._http.request(
            method, url, content=content, headers={"authorization": f"Bearer {self._key}", **headers}
        )

    def put(self, path, content):
        answer = self.rest("PUT", f"/files/{quote(path)}", content)
        assert answer.is_success, answer.text
        return path

    def get(self, path):
        answer = self.rest("GET", f"/files/{quote(path)}")
        assert answer.is_success, answer.text
        return answer.content
