"""IPython, set up for a reader that is a model: no colours, prompts or pager, and nobody to type."""

from __future__ import annotations

import builtins
import getpass
import os
import sys
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NoReturn

from IPython.core.application import BaseIPythonApplication
from IPython.core.autocall import ExitAutocall
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import StdinNotImplementedError, UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.shellapp import InteractiveShellApp
from traitlets import Type
from traitlets.config import Config

from . import cell_tools
from .channel import ServerSocket
from .gateway_socket import ToolError

_SETTINGS = {
    "HistoryManager": {"enabled": False},
    "InteractiveShell": {"colors": "nocolor", "display_page": True, "cache_size": 0, "autoindent": False},
}
_ALIASES = {"clear": "true", "less": "cat", "more": "cat", "man": "man"}  # magics that a notebook has


class _ValueHook(DisplayHook):
    """Shows the value of a cell's last expression."""

    is_showing = False

    def __call__(self, result: Any = None) -> None:
        self.is_showing = True
        try:
            super().__call__(result)  # type: ignore[no-untyped-call]
        finally:
            self.is_showing = False

    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict[str, Any], md_dict: Any = None) -> None:
        shell: Any = self.shell
        shell.show(format_dict)


class _Publisher(DisplayPublisher):
    """Shows what is passed to `display`."""

    def publish(self, data: dict[str, Any], *arguments: Any, **options: Any) -> None:
        shell: Any = self.shell
        shell.show(data)

    def clear_output(self, wait: bool = False) -> None:
        pass


class _Exit(ExitAutocall):
    """`exit()` ends the cell, and not the kernel."""

    def __call__(self, status: Any = None, keep_kernel: bool = False) -> NoReturn:
        sys.exit(status)


class _Kernel:
    """The parts of ipykernel's kernel that libraries use. pandas formats for a notebook if a shell has a kernel."""

    @property
    def comm_manager(self) -> Any:
        """Widgets register with this. Their messages go nowhere, since nobody can see them."""
        import comm

        return comm.get_comm_manager()

    def get_parent(self, channel: str | None = None) -> dict[str, Any]:
        return {}


class ZMQInteractiveShell(InteractiveShell):
    """An IPython shell that sends its values, displays and tracebacks to the `code` server.

    It has the name and the module of ipykernel's class, by which libraries such as plotly choose their kind of output.
    """

    __module__ = "ipykernel.zmqshell"
    displayhook_class = Type(_ValueHook)
    display_pub_class = Type(_Publisher)
    kernel = _Kernel()
    displayhook: _ValueHook
    channel: ServerSocket
    could_not_show_value = False

    def show(self, data: dict[str, Any]) -> None:
        if self.channel.is_in_forked_child:  # its messages could be mixed up with the kernel's
            print(data.get("text/plain", ""))
        else:
            self.channel.send("display", data=data)

    def showtraceback(self, exc_tuple: Any = None, *arguments: Any, **options: Any) -> None:
        """A failed call's traceback ends at the call, since the frames of `tools` are of no use to the reader."""
        _, error, entry = exc_tuple or sys.exc_info()
        while isinstance(error, ToolError) and entry and entry.tb_next:
            if entry.tb_next.tb_frame.f_globals.get("__name__") == cell_tools.__name__:
                entry.tb_next = None
            entry = entry.tb_next
        super().showtraceback(exc_tuple, *arguments, **options)

    def _showtraceback(self, etype: Any, evalue: Any, stb: Any) -> None:
        self.could_not_show_value = self.could_not_show_value or self.displayhook.is_showing
        if self.channel.is_in_forked_child:
            print(*stb, sep="\n")
        else:
            self.channel.send("error", name=etype.__name__, traceback=stb)

    def ask_exit(self) -> NoReturn:
        sys.exit()

    def enable_gui(self, gui: str | None = None) -> None:
        if gui not in (None, "inline", "nbagg", "webagg", "notebook", "ipympl", "widget", "asyncio"):
            raise UsageError(f"There is no screen for {gui} here. Plots are shown without it.")

    def init_completer(self) -> None:
        """The completer is slow to import, and few cells use it, so it is made on first use."""

    @cached_property
    def Completer(self) -> Any:  # type: ignore[override]
        super().init_completer()  # type: ignore[no-untyped-call]
        return self.Completer

    def init_virtualenv(self) -> None:
        """The kernel already runs in the virtual environment."""


class _Application(BaseIPythonApplication, InteractiveShellApp):
    """Loads IPython's configuration, extensions and startup files, as a notebook's kernel does."""

    name = "ipython-kernel"

    def parse_command_line(self, argv: Any = None) -> None:
        """There is none, and building the parser takes time."""

    def init_crash_handler(self) -> None:
        pass


def start_shell(channel: ServerSocket) -> Any:
    os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    find_spec("matplotlib_inline")  # If it is ToolScore's copy, this reveals the entry point for `%matplotlib inline`.
    application: Any = _Application.instance(config=Config(_SETTINGS), log_level="ERROR")
    application.initialize([])
    application.init_path()
    shell: Any = ZMQInteractiveShell.instance(
        parent=application,
        profile_dir=application.profile_dir,
        exiter=_Exit(),  # type: ignore[no-untyped-call]
    )
    application.shell = shell
    shell.channel = channel
    for name, command in _ALIASES.items():
        shell.alias_manager.soft_define_alias(name, command)
    builtins.input = getpass.getpass = _refuse_input
    # As builtins, `%reset` keeps them and a variable only hides them.
    ToolError.__module__ = "builtins"
    vars(builtins).update(tools=cell_tools.Tools(), ToolError=ToolError)
    shell.events.register("post_run_cell", cell_tools.end_cell)
    application.init_extensions()
    application.init_code()
    return shell


def _refuse_input(*arguments: Any, **options: Any) -> NoReturn:
    __tracebackhide__ = True
    raise StdinNotImplementedError("Input was requested, but a cell has none.")
