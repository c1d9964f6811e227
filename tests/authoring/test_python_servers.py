"""How a `python` server's files are found, loaded, given their dependencies, and reloaded."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.site import VENV_PYTHON, eventually, puppet
from tests.support.wire import RpcFailure

pytestmark = pytest.mark.slow

CHANGED = "notifications/tools/list_changed"


def source(name, body='"ok"', head=""):
    return f"{head}\nfrom toolscore import tool\n\n@tool\ndef {name}():\n    return {body}\n"


def test_a_file_argument_is_all_that_runs_unless_a_manifest_is_named(site):
    site.manifest({"other": puppet()})
    site.write("my_tools.py", source("hello"))
    assert list(site.launch("my_tools.py").connect().tools()) == ["my-tools_hello"]
    assert {"my-tools_hello", "other_echo"} < site.launch(
        "my_tools.py", "-c", "mcp_servers.json"
    ).connect().tools().keys()


def test_folders_packages_and_module_names_are_served(site):
    site.write("tools/a.py", source("first", "_shared.WORD", "import _shared"))
    site.write("tools/_shared.py", "WORD = 'shared'")
    site.write("tools/test_a.py", "raise SystemExit")
    site.write("tools/broken.py", "#\n#\n1 / 0")
    site.write("package/__init__.py", "WORD = 'relative'")
    site.write("package/inner.py", source("second", "WORD", "from . import WORD"))
    site.write("calendar.py", source("third", "calendar.isleap(2000)", "import calendar"))
    servers = {"folder": "./tools", "module": "package.inner", "file": "package/inner.py", "shadow": "calendar.py"}
    site.manifest({name: {"python": target} for name, target in servers.items()})
    gateway = site.launch()
    client = gateway.connect()
    assert client.text("folder_first") == "shared"
    assert client.text("file_second") == "relative"
    assert client.text("module_second") == "relative"
    assert client.value("shadow_third") is True
    [warning] = gateway.status("folder")["warnings"]
    assert "broken.py:3: ZeroDivisionError" in warning


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("from toolscore import tool\n\ndef broken(:\n", ["bad.py:3", "SyntaxError"]),
        ("x = 1\nraise ValueError('no config')\n", ["bad.py:2", "ValueError: no config"]),
        ("import nowhere_to_be_found\n", ["bad.py:1", "nowhere_to_be_found", "# /// script", "interpreter"]),
        ("def plain(): ...\n", ["has no tools", "@tool"]),
        ("# /// script\n# dependencies = [oops\n# ///\n", ["bad.py:1", "block is invalid"]),
        ("# /// script\n# requires-python = '<3'\n# ///\n", ["needs Python", "interpreter"]),
    ],
)
def test_a_file_that_fails_to_import_is_reported_and_the_others_go_on(site, text, said):
    site.write("bad.py", text)
    site.write("good.py", source("hello"))
    gateway = site.launch("bad.py", "good.py")
    client = gateway.connect()
    assert list(client.tools()) == ["good_hello"]
    status = gateway.await_state("bad", "failed")
    assert all(words in status["error"] for words in said), status["error"]
    gateway.says(said[0])
    with pytest.raises(RpcFailure, match=said[0]):
        client.call("bad_anything")


def test_a_function_that_cannot_be_a_tool_is_named_with_all_its_faults(site):
    site.write(
        "mixed.py",
        """
        import socket
        from toolscore import tool

        @tool
        def odd(connection: socket.socket, *rest, other: "Missing"): ...

        class Stateless:
            @tool
            def fine(self) -> int:
                return 1
        """,
    )
    done = site.run("tools", "-c", "mixed.py")
    assert "mixed_fine" in done.stdout
    assert all(
        words in done.stderr for words in ("mixed.py:4", "odd cannot be a tool", "connection", "*rest", "Missing")
    )


def test_saving_a_file_or_one_that_it_imports_reloads_it(site):
    site.write("words.py", "WORD = 'one'")
    site.write("mine.py", source("first", "words.WORD", "import words"))
    gateway = site.launch("mine.py", env={"PYTHONDONTWRITEBYTECODE": None})
    client = gateway.connect()
    assert client.text("mine_first") == "one"
    client.inbox.clear()

    # The same length, within the same second: cached bytecode would pass for current.
    saved = (site.folder / "words.py").stat().st_mtime_ns
    os.utime(edit := site.write("edit", "WORD = 'two'"), ns=(saved, saved ^ 1024))
    edit.replace(site.folder / "words.py")
    eventually(lambda: client.text("mine_first") == "two")

    site.write("mine.py", source("second"))
    client.expect(CHANGED)
    assert list(client.tools()) == ["mine_second"]

    site.write("mine.py", "def broken(:")
    gateway.says(r"mine\.py:1: SyntaxError")
    assert "mine.py:1" in client.failure("mine_second")

    site.write("mine.py", source("third"))
    eventually(lambda: list(client.tools()) == ["mine_third"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_works_however_it_was_saved(site, encoding):
    site.write("saved.py", source("hello", '"café"').replace("\n", "\r\n").encode(encoding))
    assert site.run("call", "saved_hello", "-c", "saved.py").stdout == "café\n"


def test_declared_dependencies_are_installed_once_into_their_own_environment(site):
    with zipfile.ZipFile(site.write("wheels/left_pad-1.0-py3-none-any.whl", b""), "w") as wheel:
        wheel.writestr("left_pad.py", "WORD = 'padded'")
        wheel.writestr("left_pad-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: left-pad\nVersion: 1.0\n")
        wheel.writestr("left_pad-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("left_pad-1.0.dist-info/RECORD", "")
    site.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(site.folder / "wheels")}
    head = '# /// script\n# dependencies = ["left-pad==1.0", "toolscore"]\n# ///\nimport importlib.util, left_pad'
    site.write("pad.py", source("pad", "[left_pad.WORD, importlib.util.find_spec('fastapi')]", head))
    assert site.run("call", "pad_pad", "-c", "pad.py").stdout == '["padded",null]\n'

    (site.folder / "wheels/left_pad-1.0-py3-none-any.whl").unlink()
    assert "padded" in site.run("call", "pad_pad", "-c", "pad.py").stdout

    site.write("pad.py", source("pad", head=head.replace("1.0", "2.0")))
    assert "left-pad==2.0 could not be installed" in site.run("tools", "-c", "pad.py", status=1).stderr


def test_another_interpreter_needs_nothing_of_ours_installed(site):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", site.folder / "env"], check=True)
    site.write("mine.py", source("where", "sys.prefix", "import sys"))
    site.manifest({"mine": {"python": "mine.py", "interpreter": VENV_PYTHON}})
    assert site.run("call", "mine_where").stdout.strip() == str(site.folder / "env")


def test_a_tools_process_does_not_import_the_gateway(site):
    site.write("mine.py", source("modules", "sorted({name.split('.')[0] for name in sys.modules})", "import sys"))
    assert not {"mcp", "fastapi", "sqlalchemy", "uvicorn", "typer"} & set(
        site.launch("mine.py").connect().value("mine_modules")
    )


def test_a_lock_does_not_hide_a_change_in_an_imported_module(site):
    site.write("kinds.py", "from typing import Literal\nKind = Literal['a']")
    site.write("mine.py", "import kinds, toolscore\n@toolscore.tool\ndef pick(kind: kinds.Kind): return kind")
    site.manifest({"mine": {"python": "mine.py"}})
    site.run("sync")
    site.write("kinds.py", "from typing import Literal\nKind = Literal['a', 'bb']")
    assert site.run("call", "mine_pick", "kind=bb", env={"TOOLSCORE_HOME": site.folder / "new"}).stdout == "bb\n"


def test_a_decorator_that_hides_a_tool_is_pointed_out(site):
    site.write(
        "mine.py",
        """
        import functools
        from toolscore import tool

        def careless(function):
            return lambda *args, **kwargs: function(*args, **kwargs)

        @careless
        @tool
        def above(n: int): ...

        @tool
        @careless
        def below(n: int): ...

        @functools.cache
        @tool
        def careful(n: int): return n
        """,
    )
    done = site.run("tools", "-c", "mine.py")
    assert "mine_careful" in done.stdout
    assert all(words in done.stderr for words in ("mine.py:7: above", "mine.py:11: below", "functools.wraps"))


def test_results_that_json_cannot_carry_are_errors_or_labelled(site):
    site.write(
        "mine.py",
        """
        from toolscore import tool

        @tool
        def mean() -> list[float]: return [float("nan")]
        @tool
        def maybe() -> list[float | None]: return [float("nan")]
        @tool
        def forgot() -> str: ...
        @tool
        def opaque(): return {"a": object()}
        @tool
        def raw() -> bytes: return b"\\xff"
        """,
    )
    client = site.launch("mine.py").connect(route="/mcp/mine")
    assert "NaN" in client.failure("mean")
    assert client.call("maybe")["structuredContent"] == {"result": [None]}
    assert "is None" in client.failure("forgot")
    assert "__str__" in client.failure("opaque")
    assert client.call("raw")["content"][0]["resource"]["blob"] == "/w=="
