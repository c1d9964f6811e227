"""A running guest. It has no network, and it sees this checkout and its Python read-only, at their own paths."""

import base64
import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support.externals import ROOT, Unavailable

PATIENCE = 600  # seconds, because emulation is slow
SHARED_FOLDERS = (ROOT, Path(sys.base_prefix))
KERNEL_OPTIONS = (
    "root=/dev/vda rootfstype=ext4 rw console=ttyS0 quiet mitigations=off systemd.wants=commands.service "
    f"systemd.default_timeout_start_sec={PATIENCE} systemd.mask=getty.target systemd.mask=timers.target"
)


def expect(wanted: str, output: str) -> None:
    assert wanted in output, f"expected {wanted!r} in:\n{output}"


class Guest:
    """Runs shell scripts in the guest, as root."""

    def __init__(self, socket_path: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(PATIENCE)
        self._socket.connect(str(socket_path))
        self._answers = self._socket.makefile("rb")

    def attempt(self, script: str) -> tuple[int, str]:
        """The exit status and the output."""
        self._socket.sendall(base64.b64encode(script.encode()) + b"\n")
        status, _, output = self._answers.readline().partition(b" ")
        return int(status), base64.b64decode(output).decode(errors="replace").strip()

    def run(self, script: str) -> str:
        status, output = self.attempt(script)
        assert status == 0, f"`{script}` failed:\n{output}"
        return output

    def wait_until(self, condition: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while self.attempt(condition)[0]:
            assert time.monotonic() < deadline, f"`{condition}` never came true"
            time.sleep(4)  # each try costs the guest much of a second

    def write(self, path: str, text: str) -> None:
        self.run(f"mkdir -p {Path(path).parent}; base64 -d >{path} <<<{base64.b64encode(text.encode()).decode()}")


@contextlib.contextmanager
def booted(image: Path) -> Iterator[Guest]:
    """What the guest writes to its disk is thrown away."""
    if sys.base_prefix == "/usr":
        raise Unavailable("The guest runs this Python, so it must have a folder of its own, as uv's and pyenv's do.")
    with tempfile.TemporaryDirectory(prefix="toolscore-guest-") as folder:
        socket_path = Path(folder, "commands")
        with subprocess.Popen(_qemu_command(image, socket_path), stdin=subprocess.DEVNULL) as qemu:
            try:
                while not socket_path.exists():
                    assert qemu.poll() is None, "QEMU did not start"
                    time.sleep(0.5)
                guest = Guest(socket_path)
                for number, shared in enumerate(SHARED_FOLDERS):
                    options = "trans=virtio,ro,cache=loose,msize=512000"
                    guest.run(f"mkdir -p {shared}; mount -t 9p -o {options} shared{number} {shared}")
                    guest.run(f"chmod a+rx {' '.join(map(str, shared.parents))}")
                yield guest
            finally:
                qemu.kill()


def _qemu_command(image: Path, socket_path: Path) -> list[str]:
    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "3072"),
        *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", f"file:{image}/console.log"),
        *("-kernel", f"{image}/kernel", "-initrd", f"{image}/initrd", "-append", KERNEL_OPTIONS),
        *("-drive", f"file={image}/disk,format=raw,if=virtio,snapshot=on"),
        *("-chardev", f"socket,id=commands,path={socket_path},server=on,wait=off"),
        *("-device", "virtio-serial", "-device", "virtserialport,chardev=commands,name=commands"),
    ]
    for number, shared in enumerate(SHARED_FOLDERS):
        command += ["-virtfs", f"local,path={shared},mount_tag=shared{number},security_model=none,readonly=on"]
    return command
