"""Building the guest's disk from Debian's packages. This takes root."""

import shutil
from pathlib import Path

from tests.support.externals import once, run

RELEASE = "trixie"  # the first with AppArmor 4, which has Ubuntu's profile for bubblewrap
PACKAGES = (
    *("linux-image-amd64", "tiny-initramfs", "systemd-sysv", "dbus-user-session", "libpam-systemd", "udev", "kmod"),
    *("sudo", "procps", "curl", "bubblewrap", "apparmor", "apparmor-profiles", "chromium", "fonts-dejavu-core"),
    *("libsqlite3-0", "libreadline8t64", "libffi8", "libncursesw6"),  # for the host's Python, which the guest runs
)
# The host sends a script as one line of base64. The answer is one line: its exit status, and its output in base64.
COMMAND_SERVICE = """\
[Unit]
StartLimitIntervalSec=0
[Service]
ExecStart=/bin/bash /usr/local/bin/serve-commands
Restart=always
RestartSec=1
"""
COMMAND_SCRIPT = """\
exec 3<>/dev/virtio-ports/commands || exit
while read -r line <&3; do
  base64 -d <<<"$line" >/run/command
  bash -e /run/command </dev/null >/run/output 2>&1 3>&-
  echo "$? $(base64 -w0 /run/output)" >&3
done
"""


def image_folder() -> Path:
    """The folder with `kernel`, `initrd` and `disk`. They are built once."""
    return once("virtual-machine", f"{RELEASE} {PACKAGES} {COMMAND_SERVICE} {COMMAND_SCRIPT}", _build)


def _build(folder: Path) -> None:
    folder.mkdir()
    root = folder / "root"
    options = ["--variant=apt", "--dpkgopt=force-unsafe-io", f"--include={','.join(PACKAGES)}"]
    run("mmdebstrap", *options, RELEASE, root)
    _pack(root, folder)
    shutil.rmtree(root)


def _pack(root: Path, folder: Path) -> None:
    (root / "usr/local/bin/serve-commands").write_text(COMMAND_SCRIPT)
    (root / "etc/systemd/system/commands.service").write_text(COMMAND_SERVICE)
    (root / "etc/hostname").write_text("guest\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost guest\n")
    (kernel,) = root.glob("boot/vmlinuz-*")
    modules = "--include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4"
    run("chroot", root, "mktirfs", "-o", "/initrd", "-m", "no", "-M", "no", modules, kernel.name.split("-", 1)[1])
    shutil.copy(kernel, folder / "kernel")
    shutil.move(root / "initrd", folder / "initrd")
    run("mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk", "16G")  # the file is sparse
