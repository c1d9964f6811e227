"""Run as a script by the Python that agents' code is to use: `make_venv.py FOLDER BINARY_TAG LIBRARY ...`.

It makes a virtual environment that sees this Python's packages, and ToolScore's where they fit.
"""

import site
import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    our_tag = sys.argv[2]
    libraries = sys.argv[3:]
    for link in folder.glob("bin/python*"):
        link.unlink()  # they may lead to another Python
    venv.EnvBuilder(symlinks=True).create(folder)
    lines = [f"import site; site.addsitedir({each!r})" for each in site.getsitepackages()]
    if sysconfig.get_config_var("EXT_SUFFIX") == our_tag:
        lines += libraries
    elif not find_spec("pip"):
        lent = folder / "lent"  # It holds a link to ToolScore's pip, which is pure Python.
        lent.mkdir(exist_ok=True)
        (lent / "pip").unlink(missing_ok=True)
        (lent / "pip").symlink_to(next(path for each in libraries if (path := Path(each, "pip")).exists()))
        lines.append(str(lent))
    packages = folder / "lib" / f"python{sys.version_info[0]}.{sys.version_info[1]}" / "site-packages"
    (packages / "zz-underneath.pth").write_text("\n".join(lines) + "\n")
    for name in ("pip", "pip3"):
        (folder / "bin" / name).write_text('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
        (folder / "bin" / name).chmod(0o755)
