"""Run as a script by the workspace's Python: ipykernel, set up for a reader that is a model.

What a cell prints goes straight down the kernel's own pipe, as its children's output does. So the two
stay in order, and nothing waits in a buffer when the kernel crashes. Results, pictures and tracebacks
go by the Jupyter protocol, and each leaves a mark in the pipe to show where it belongs.
"""

import builtins
import json
import os
import sys
from pathlib import Path
from typing import Any

NO_IPYKERNEL = 66
MARK = "\x1b]toolscore\x07"
MARKED = ("execute_result", "display_data", "update_display_data", "error")


def _offer_tools() -> None:
    """Add `tools` and `ToolError` to the builtins, so that `%reset` keeps them and a variable only hides them."""
    path = Path(__file__).with_name("cell_tools.py")
    names: dict[str, Any] = {"__name__": "builtins"}
    exec(compile(path.read_bytes(), path, "exec"), names)
    vars(builtins).update(tools=names["Tools"](), ToolError=names["ToolError"])


def main(connection_file: str) -> None:
    try:
        from ipykernel.kernelapp import IPKernelApp
        from jupyter_client.jsonutil import json_default
        from traitlets.config import Config
    except ImportError:
        sys.exit(NO_IPYKERNEL)

    settings = {
        "IPKernelApp": {"outstream_class": None, "capture_fd_output": False, "log_level": "ERROR"},
        "HistoryManager": {"enabled": False},
        "InteractiveShell": {"colors": "nocolor", "display_page": True, "cache_size": 0},
        "Kernel": {"_execute_sleep": 0.0},  # the server waits for "idle", which follows all else
    }
    app = IPKernelApp.instance(config=Config(settings))
    app.initialize(["-f", connection_file])
    # The usual packer fails at a lone surrogate, and the result around it is lost.
    app.session.pack = lambda message: json.dumps(message, default=json_default).encode()
    assert app.shell
    app.shell.ask_exit = sys.exit  # `exit()` ends the cell. As it is, it would end the kernel some cells later
    send = app.session.send
    pipe = os.dup(1)

    def send_marked(socket: Any, message: Any, *arguments: Any, **options: Any) -> Any:
        if (message if isinstance(message, str) else message["header"]["msg_type"]) in MARKED:
            os.write(pipe, MARK.encode())
        return send(socket, message, *arguments, **options)

    app.session.send = send_marked
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    _offer_tools()
    app.start()


if __name__ == "__main__":
    del sys.path[0]  # this folder
    main(sys.argv[1])
