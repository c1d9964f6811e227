"""Gateways in the guest, and the ways in which systemd can start them."""

import json
import shlex
import sys
from dataclasses import dataclass

from benchmarks.virtual_machine.guest import PATIENCE, Guest
from tests.support.externals import ROOT

TOOLSCORE = "/opt/toolscore/bin/toolscore"
SERVICE = "toolscore.service"
SERVICE_CGROUP = f"/sys/fs/cgroup/system.slice/{SERVICE}"
SERVICE_HOME = "/var/lib/toolscore"
USER = "ann"
SANDBOX = {"backend": "bubblewrap", "memoryMb": 256, "maxProcesses": 64, "cpus": 0.9, "spares": 0, "packages": []}


def prepare(guest: Guest) -> None:
    """Install the shipped unit as the manual says, and add an ordinary user."""
    guest.run(f"ln -sfn {sys.prefix} /opt/toolscore")
    guest.run(f"systemd-sysusers --inline 'u toolscore - - {SERVICE_HOME}' 'u {USER} 1000 - /home/{USER} /bin/bash'")
    guest.run(f"install -d -o {USER} /home/{USER}")
    guest.run(f"cp {ROOT}/deploy/systemd/{SERVICE} /etc/systemd/system/")


@dataclass
class Gateway:
    """One gateway's home and port in the guest."""

    guest: Guest
    home: str
    port: int = 8765

    def make_home(self, owner: str, servers: tuple[str, ...] = ("shell",), **settings: object) -> None:
        entries = {name: {"builtin": name, "timeout": PATIENCE, "startTimeout": PATIENCE} for name in servers}
        self.guest.run(f"rm -rf {self.home} {self.log}")
        manifest = {"mcpServers": entries, "sandbox": {**SANDBOX, **settings}}
        self.guest.write(f"{self.home}/mcp_servers.json", json.dumps(manifest))
        self.guest.run(f"chown -R {owner} {self.home}")

    @property
    def log(self) -> str:
        return f"/tmp/gateway-{self.port}.log"

    def command(self, *arguments: str) -> str:
        return shlex.join(["env", f"TOOLSCORE_HOME={self.home}", TOOLSCORE, *arguments])

    def launch_command(self) -> str:
        return f"{self.command('launch', '--port', str(self.port))} >{self.log} 2>&1"

    def wait_for_sandbox(self) -> str:
        """What `launch` says about the sandbox."""
        self.guest.wait_until(f"grep Sandbox: {self.log} && curl -s http://127.0.0.1:{self.port}/")
        return self.guest.run(f"grep Sandbox: {self.log}")

    def pid(self) -> int:
        return int(self.guest.run(f"pgrep --oldest --full '^[^ ]*python[^ ]* {TOOLSCORE} launch'"))

    def call(self, tool: str, workspace: str = "one", **arguments: object) -> str:
        url = f"http://127.0.0.1:{self.port}/api/v1/tools/{tool}?workspace={workspace}"
        key = f'"Authorization: Bearer $(cat {self.home}/key)"'
        answer = json.loads(self.guest.run(f"curl -sS -H {key} -d {shlex.quote(json.dumps(arguments))} '{url}'"))
        assert "content" in answer, answer
        return "\n".join(part.get("text", "") for part in answer["content"])

    def shell(self, command: str, workspace: str = "one", **options: object) -> str:
        return self.call("shell_run", workspace, command=command, **{"timeout": PATIENCE / 2, **options})


def start_service(guest: Guest, *overrides: str, user: str = "toolscore") -> Gateway:
    """Start the shipped unit, with these lines added to it."""
    gateway = Gateway(guest, SERVICE_HOME)
    gateway.make_home(user)
    lines = ["[Service]", f"User={user}", f"StandardOutput=truncate:{gateway.log}", *overrides]
    guest.write(f"/etc/systemd/system/{SERVICE}.d/override.conf", "\n".join(lines))
    guest.run(f"systemctl daemon-reload; systemctl start {SERVICE}")
    return gateway


def in_login_session(command: str, user: str = USER, *options: str) -> str:
    """A command that runs `command` in a new session of logind's, as sshd would."""
    properties = [f"--property={each}" for each in (f"User={user}", "PAMName=login")]
    return shlex.join(["systemd-run", "--quiet", "--collect", *properties, *options, "sh", "-c", command])


def start_in_session(guest: Guest, prefix: str = "") -> Gateway:
    gateway = Gateway(guest, "/var/lib/session-home")
    gateway.make_home(USER)
    guest.run(in_login_session(f"exec {prefix} {gateway.launch_command()}"))
    return gateway


def stop_everything(guest: Guest) -> None:
    """Leave the guest ready for the next check, however the last one ended."""
    guest.attempt(f"systemctl stop {SERVICE}")
    guest.attempt(f"systemctl reset-failed; loginctl kill-user --signal=KILL {USER}")
    guest.attempt("loginctl kill-user --signal=KILL root")
    guest.wait_until(f"! pgrep --full '{TOOLSCORE}' && ! pgrep --uid {USER}")
