"""A package gives the same tools from its source folder, installed, and as a wheel."""

import json
import subprocess
import sys
import zipfile

import pytest

from tests.e2e.test_docs import commands_in, examples
from tests.support import externals
from tests.support.site import VENV_PYTHON

pytestmark = pytest.mark.slow

SHOPDB = {
    "shopdb/__init__.py": "",
    "shopdb/_shared.py": "WORD = 'shared'",
    "shopdb/orders.py": "from toolscore import tool\nfrom ._shared import WORD\n@tool\ndef orders(): return WORD",
    "shopdb/stock.py": "from toolscore import tool\n@tool\ndef stock(): return 3",
    "shopdb/test_stock.py": "raise SystemExit",
}
TOOLS = ["shopdb_orders", "shopdb_stock"]


def wheel(site, name, files, *requires):
    path = site.write(f"wheels/{name}-1.0-py3-none-any.whl", b"")
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
        info = f"{name}-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", metadata + "".join(f"Requires-Dist: {each}\n" for each in requires))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    site.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(path.parent)}
    return path


def environment(site):
    """Makes `env`, and returns its folder of packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", site.folder / "env"], check=True)
    return next(site.folder.glob("env/**/site-packages"))


def add(site, *words, status=0):
    site.manifest({})
    return site.run("add", *words, status=status)


def tools(site):
    return [each["name"] for each in site.json("tools")]


@pytest.mark.parametrize("layout", ["", "shopdb/", "shopdb/src/"])
def test_from_source(site, layout):
    for name, text in SHOPDB.items():
        site.write(layout + name, text)
    site.write("shopdb/pyproject.toml", "")
    assert "Added" in add(site, "shopdb").stdout
    assert tools(site) == TOOLS


@pytest.mark.parametrize("is_editable", [False, True])
def test_installed(site, is_editable):
    packages = environment(site)
    folder = site.folder / "elsewhere" if is_editable else packages
    (packages / "shopdb.pth").write_text(str(folder))
    for name, text in SHOPDB.items():
        site.write(folder / name, text)
    assert "Added" in add(site, "shopdb", "--interpreter", VENV_PYTHON).stdout
    assert tools(site) == TOOLS

    site.write(folder / "shopdb/stock.py", "import nowhere_to_be_found")
    warned = add(site, "shopdb", "--interpreter", VENV_PYTHON).stderr
    assert "stock.py:1: ModuleNotFoundError" in warned
    assert '"requirements": ["nowhere_to_be_found"]' in warned


def test_a_package_that_is_not_installed_is_not_added(site):
    assert "--interpreter" in site.run("add", "shopdb", status=2).stderr
    assert not (site.folder / "mcp_servers.json").exists()


def test_a_wheel_is_installed_with_its_dependencies_and_again_when_it_changes(site):
    wheel(site, "left_pad", {"left_pad.py": "WORD = 'padded'"})
    requires = ["left-pad", "ToolScore @ file:///nowhere", "absent; extra == 'dev'"]
    path = wheel(site, "shopdb", {**SHOPDB, "shopdb/_shared.py": "from left_pad import WORD"}, *requires)
    site.write("shopdb/__init__.py", "raise SystemExit")  # a folder of the same name is not what runs
    assert "Added" in add(site, path).stdout
    assert tools(site) == TOOLS
    assert site.run("call", "shopdb_orders").stdout == "padded\n"

    wheel(site, "shopdb", SHOPDB, *requires)
    assert site.run("call", "shopdb_orders").stdout == "shared\n"


def test_a_wheel_runs_in_the_sandbox(site):
    externals.bubblewrap()
    site.manifest({"shopdb": {"python": str(wheel(site, "shopdb", SHOPDB, "toolscore")), "sandbox": True}})
    assert tools(site) == TOOLS


def test_a_wheel_that_cannot_be_installed_says_why(site):
    assert "absent could not be installed" in add(site, wheel(site, "shopdb", SHOPDB, "absent"), status=1).stderr
    assert "cannot be read as a wheel" in add(site, site.write("torn-1.0-py3-none-any.whl", "torn"), status=1).stderr


def test_packages_can_be_named_in_the_entry(site):
    wheel(site, "left_pad", {"left_pad.py": "WORD = 'padded'"})
    site.write("pad.py", "import left_pad\nfrom toolscore import tool\n@tool\ndef pad(): return left_pad.WORD")
    add(site, "pad.py", "--with", "left-pad")
    assert site.run("call", "pad_pad").stdout == "padded\n"


def test_a_package_with_an_existing_server_runs_as_python_dash_m_would_run_it(site):
    site.write("notes/__init__.py", "")
    site.write("notes/server.py", "from mcp.server import MCPServer\nmcp = MCPServer('notes')")
    site.write("notes/__main__.py", "from .server import mcp\nmcp.tool(name='late')(lambda: '')\nmcp.run()")
    add(site, "notes")
    assert tools(site) == ["notes_late"]


@pytest.mark.slow
@pytest.mark.posix("uv, which the tests install only for Linux")
def test_the_guide_can_be_followed(site):
    page = "docs/guides/ship-tools.md"
    site.write("pyproject.toml", examples(page, "toml")[0])
    site.write("shopdb/__init__.py", "")
    site.write("shopdb/orders.py", examples(page)[0])
    [trial] = commands_in(page, "Try it")
    assert site.run(*trial).stdout == "Order 7 has been sent.\n"

    program, *build = examples(page, "sh", "Build the wheel")[0].partition("#")[0].split()
    offline = ["--no-build-isolation", "--offline", "--no-cache", "--python", sys.executable]
    command = [externals.python_environment("uv") / program, *build, *offline]
    subprocess.run(command, cwd=site.folder, check=True, capture_output=True)
    adding, call = commands_in(page, "Add the wheel")
    assert "Added" in site.run(*adding, cwd=site.folder / "dist").stdout
    assert site.run(*call, cwd=site.folder / "dist").stdout == "Order 7 has been sent.\n"


def test_a_project_is_found_in_a_folder_of_another_name(site):
    for name, text in SHOPDB.items():
        site.write("checkout/src/" + name, text)
    site.write("checkout/pyproject.toml", '\ufeff[project]\r\nversion = "1"\r\nname = "shopdb"\r\n')
    add(site, "shopdb", "checkout")
    assert tools(site) == TOOLS


def test_adding_again_corrects_an_entry_that_did_not_load(site):
    (environment(site) / "only_there.py").write_text("")
    site.write("shop.py", "import only_there\nfrom toolscore import *\n@tool\ndef buy(): return 'bought'")
    site.manifest({})
    assert "toolscore remove shop" in site.run("add", "shop.py", "-e", "A=1", status=1).stderr
    assert "Changed" in site.run("add", "shop.py", "--interpreter", VENV_PYTHON, "-e", "B=2").stdout
    assert site.run("call", "shop_buy").stdout == "bought\n"
    assert json.loads((site.folder / "mcp_servers.json").read_text())["mcpServers"]["shop"]["env"] == {
        "A": "1",
        "B": "2",
    }

    site.write("other.py", "")
    assert "already has" in site.run("add", "shop", "other.py", "-e", "A=3", status=1).stderr
    assert "TOKEN" in site.run("add", "shop.py", "-e", "A=${secret:TOKEN}").stderr
