"""A Docker engine of the tests' own, shared by their processes and stopped when the last has done with it.

Run as a module, this is the process that keeps it.
"""

import contextlib
import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import docker
from filelock import FileLock

from tests.support.externals import (
    CACHE,
    ROOT,
    Unavailable,
    debian_root,
    image_wheels,
    model,
    once,
    run,
    system_program,
)
from tests.support.networks import in_network_of
from tests.support.site import eventually

BASE_IMAGE = "toolscore-test/debian:bookworm"
PRODUCT_IMAGE = "toolscore:local"
FOLDER = CACHE / "docker"
SHORT = Path("/run") / f"toolscore-{hashlib.sha256(bytes(CACHE)).hexdigest()[:8]}"  # for sockets
ADDRESS = f"unix://{SHORT}/docker.sock"


def client(address=ADDRESS):
    return docker.DockerClient(base_url=address)


@contextlib.contextmanager
def docker_engine():
    """Yields its address, once it has the sandbox's image."""
    root = debian_root()
    system_program("dockerd", "docker.io")
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / "users").open("w") as users:
        _lock(users, exclusive=False)
        with FileLock(FOLDER / "starting"):
            if not _answers():
                _start()
            _build_image(root)
        yield ADDRESS


def _answers(address=ADDRESS):
    with contextlib.suppress(docker.errors.DockerException, OSError):
        with socket.socket(socket.AF_UNIX) as probe:  # the SDK leaves its own socket open if it cannot connect
            probe.connect(address.removeprefix("unix://"))
        with contextlib.closing(client(address)) as engine:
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
    keeper.returncode = 0  # other test processes share it, so Popen need not warn that it outlives this one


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


@cache
def product_image():
    """The file of the image that the Dockerfile makes of this checkout."""
    names = ("Dockerfile", ".dockerignore", "pyproject.toml", "constraints.txt", "README.md", "mcp_tools.json")
    sources = [ROOT / each for each in names]
    folders = [ROOT / "toolscore", ROOT / "servers"]
    files = sorted(each for folder in folders for each in folder.rglob("*") if each.is_file() and each.suffix != ".pyc")
    digest = hashlib.sha256(b"".join(each.read_bytes() for each in (*sources, *files))).hexdigest()

    def build(folder):
        shutil.copytree(image_wheels(), folder / "context" / "offline", copy_function=os.link)
        shutil.copytree(model(), folder / "context" / "offline" / "model")
        for each in (*sources, *folders):
            (shutil.copytree if each.is_dir() else shutil.copy)(each, folder / "context" / each.name)
        arguments = ["--build-arg", f"BASE={BASE_IMAGE}", "--build-arg", "PACKAGES=", "--network", "host"]
        with docker_engine():
            cli = [system_program("docker", "docker.io"), "--host", ADDRESS]
            run(*cli, "build", "--force-rm", "--tag", PRODUCT_IMAGE, *arguments, folder / "context")
            run(*cli, "save", "--output", folder / "image.tar", PRODUCT_IMAGE)
        shutil.rmtree(folder / "context")

    return once("image", digest, build) / "image.tar"


@contextlib.contextmanager
def engine_with_networks():
    """Another engine, with the product's image, that may make bridges: the caller is in its network meanwhile."""
    image, folder = product_image(), Path(tempfile.mkdtemp(prefix="engine-"))
    address = f"unix://{folder}/docker.sock"
    engine = _dockerd(address, folder, folder, ["--net"], stderr=subprocess.DEVNULL)
    try:
        eventually(lambda: _answers(address))
        with in_network_of(engine.pid):
            run(system_program("ip", "iproute2"), "link", "set", "lo", "up")
            run(system_program("docker", "docker.io"), "--host", address, "load", "--input", image)
            yield address
    finally:
        engine.terminate()
        engine.wait()
        shutil.rmtree(folder)


def _dockerd(address, folder, short, namespaces=(), **options):
    (folder / "daemon.json").write_text("{}")
    places = {"host": address, "data-root": folder / "data", "exec-root": short, "pidfile": short / "pid"}
    command = [system_program("dockerd", "docker.io"), *(f"--{name}={value}" for name, value in places.items())]
    command += [f"--config-file={folder / 'daemon.json'}", "--bridge=none"]
    command += ["--iptables=false", "--ip-forward=false", "--ip-masq=false"]
    (short / "pid").unlink(missing_ok=True)
    # Its mounts are its own, so that none is left in the checkout however it ends.
    return subprocess.Popen(["unshare", *namespaces, "--mount", "--propagation", "slave", *command], **options)


def keep():
    SHORT.mkdir(exist_ok=True)
    engine = _dockerd(ADDRESS, FOLDER, SHORT)
    with (FOLDER / "users").open("w") as users:
        _lock(users, exclusive=True)
        engine.terminate()
        engine.wait()


def _lock(file, *, exclusive):
    import fcntl  # Windows has none, and its tests import this module too

    fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)


if __name__ == "__main__":
    keep()
