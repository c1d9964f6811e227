"""A Docker engine of the tests' own, shared by their processes and stopped when the last has done with it.

Run as a module, this is the process that keeps it.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import docker
from filelock import FileLock

from tests.support.externals import CACHE, ROOT, Unavailable, debian_root, system_program

BASE_IMAGE = "toolscore-test/debian:bookworm"
FOLDER = CACHE / "docker"
SHORT = Path("/run") / f"toolscore-{hashlib.sha256(bytes(CACHE)).hexdigest()[:8]}"  # for sockets
ADDRESS = f"unix://{SHORT}/docker.sock"


def client():
    return docker.DockerClient(base_url=ADDRESS)


@contextlib.contextmanager
def docker_engine():
    """Yields its address, once it has the sandbox's image."""
    root = debian_root()
    system_program("dockerd", "docker.io")
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / "users").open("w") as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        with FileLock(FOLDER / "starting"):
            if not _answers():
                _start()
            _build_image(root)
        yield ADDRESS


def _answers():
    with contextlib.suppress(docker.errors.DockerException, OSError), contextlib.closing(client()) as engine:
        return engine.ping()
    return False


def _start():
    with (FOLDER / "log").open("w") as log:
        keeper = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    deadline = time.monotonic() + 60
    while not _answers():
        if keeper.poll() is not None or time.monotonic() > deadline:
            raise Unavailable(f"The Docker engine did not start:\n{(FOLDER / 'log').read_text()[-2000:]}")
        time.sleep(0.1)


def _build_image(root):
    with contextlib.closing(client()) as engine:
        if not engine.images.list(BASE_IMAGE):
            repository, tag = BASE_IMAGE.split(":")
            engine.api.import_image_from_file(str(root), repository, tag)
    with tempfile.TemporaryDirectory() as home:
        Path(home, "mcp_servers.json").write_text(json.dumps({"mcpServers": {}, "sandbox": {"image": BASE_IMAGE}}))
        variables = {**os.environ, "TOOLSCORE_HOME": home, "DOCKER_HOST": ADDRESS}
        command = [sys.executable, "-m", "toolscore", "setup", "--sandbox", "docker"]
        subprocess.run(command, cwd=home, env=variables, stdin=subprocess.DEVNULL, stdout=sys.__stderr__, check=True)


def keep():
    SHORT.mkdir(exist_ok=True)
    (FOLDER / "daemon.json").write_text("{}")
    places = {"host": ADDRESS, "data-root": FOLDER / "data", "exec-root": SHORT, "pidfile": SHORT / "pid"}
    command = [system_program("dockerd", "docker.io"), *(f"--{name}={value}" for name, value in places.items())]
    command += [f"--config-file={FOLDER / 'daemon.json'}", "--bridge=none"]
    command += ["--iptables=false", "--ip-forward=false", "--ip-masq=false"]
    (SHORT / "pid").unlink(missing_ok=True)
    # Its mounts are its own, so that none is left in the checkout however it ends.
    engine = subprocess.Popen(["unshare", "--mount", "--propagation", "slave", *command])
    with (FOLDER / "users").open("w") as users:
        fcntl.flock(users, fcntl.LOCK_EX)
        engine.terminate()
        engine.wait()


if __name__ == "__main__":
    keep()
