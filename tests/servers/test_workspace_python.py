"""A workspace's Python: what it can import, what pip sees, the shared environment, and git's author."""

import base64
import io
import re
import sys
from importlib import metadata

import pytest
from PIL import Image

from tests.support import externals, web
from tests.support.sandboxes import Agent, Backend
from tests.support.wire import text_of

SCRIPT = "def main():\n    import sys\n    print({!r}, sys.prefix)"
NOT_BUILT = "the shared environment of sandbox.packages ({}) is not built. Run `toolscore setup`."


def sandbox_warnings(site):
    return [each["text"] for each in site.json("doctor") if each["subject"] == "sandbox" and "packages" in each["text"]]


def test_toolscores_packages_can_be_imported_but_are_not_listed(agent):
    code = "import importlib.metadata as m, numpy, PIL, toolscore\nprint(m.version('numpy') == numpy.__version__)"
    assert agent.python(code) == "True"
    listed = "import importlib.metadata as m; print(*m.distributions(), *m.entry_points(group='pytest11'))"
    assert agent.sh("python -", stdin=listed) == ""
    assert agent.sh("python -c 'import numpy'; env | grep -c -e ^PYTHONPATH -e TOOLSCORE_BUILTIN; true") == "0"


@pytest.mark.slow
def test_pip_installs_its_own_copy_of_what_toolscore_has(site, backend):
    web.package_index(site, web.wheel("chardet", SCRIPT.format("mine"), script="chardetect"))
    agent = Agent(backend.launch(site))
    assert agent.text("code_install", packages=["chardet"]) == "Successfully installed chardet-1.0."
    assert agent.sh("chardetect") == "mine /home/sandbox/python"
    assert "No module named 'numpy'" in agent.attempt("python -m venv --without-pip v; v/bin/python -c 'import numpy'")


@pytest.mark.slow
@pytest.mark.backends("bubblewrap")
def test_toolscores_pytest_plugins_do_not_reach_a_project(toolbox):
    agent = Agent(toolbox)
    agent.put("test_it.py", b"def test_it(pytestconfig): assert not pytestconfig.pluginmanager.list_plugin_distinfo()")
    assert "1 passed" in agent.sh("python -m pytest")


@pytest.mark.slow
@pytest.mark.backends("bubblewrap")
def test_packages_that_release_0_1_0_installed_keep_their_dependencies(site, backend):
    packages = site.home / "workspaces/default/old/home/python/lib/python{}.{}/site-packages".format(*sys.version_info)
    (packages / "google" / "mine").mkdir(parents=True)
    (packages / "google" / "mine" / "__init__.py").write_text("from google import protobuf\nimport yaml")
    (packages / "zz-underneath.pth").write_text(f"{metadata.distribution('pyyaml').locate_file('')}\n")
    (packages.parents[2] / ".recipe").write_text("that of release 0.1.0")
    agent = Agent(backend.launch(site), "old")
    assert agent.python("from google import mine; mine.yaml.safe_load('[1]')") == "[1]"
    assert "PyYAML" not in agent.sh("pip list")


@pytest.mark.slow
def test_setup_builds_the_shared_environment_whole_and_says_when_it_is_outdated(site, backend):
    externals.shared_packages()  # for the font, which `setup` would otherwise install
    wheels = web.wheel("tiny", SCRIPT.format("shared"), script="tiny") | web.wheel("other", "")
    web.package_index(site, wheels)
    manifest = {"code": {"builtin": "code"}, "shell": {"builtin": "shell"}}
    site.env |= backend.env
    site.manifest(manifest, sandbox={**backend.settings, "packages": ["tiny"], "network": "none"})
    assert sandbox_warnings(site) == [NOT_BUILT.format("tiny")]
    gateway = site.launch()
    assert gateway.says(re.escape(NOT_BUILT.format("tiny")))
    assert site.run("setup").stdout.endswith("Installing tiny ...\nThe shared Python packages are ready: tiny.\n")
    assert "Installing" not in site.run("setup").stdout
    assert sandbox_warnings(site) == []

    agent = Agent(gateway)
    assert agent.sh("tiny; pip freeze") == "shared /home/sandbox/python\ntiny==1.0"
    assert "Read-only" in agent.failure("code_run", code="import tiny; open(tiny.__file__, 'w')")
    agent.put("project/pyproject.toml", b"[build-system]\nrequires = []\nbuild-backend = 'tiny'")
    assert "No module named 'tiny'" in agent.attempt("pip install ./project")  # pip's builds stay isolated

    site.manifest(manifest, sandbox={**backend.settings, "packages": ["other", "absent"]})
    assert gateway.says("no shared packages until you run `toolscore setup`")
    assert "No matching distribution found for absent" in site.run("setup", status=1).stderr
    assert sandbox_warnings(site) == [NOT_BUILT.format("other, absent")]
    assert not list(site.user_home.rglob("other.py"))
    site.manifest(manifest, sandbox={**backend.settings, "packages": ["--index-url=x"]})
    assert "Expected one package" in site.run("setup", status=1).stderr


@pytest.mark.slow
def test_without_a_sandbox_there_is_a_shared_environment_too(site):
    externals.shared_packages()
    web.package_index(site, web.wheel("tiny", SCRIPT.format("shared"), script="tiny"))
    site.manifest({"shell": {"builtin": "shell"}}, sandbox={"backend": "none", "packages": ["tiny"]})
    site.run("setup")
    assert Agent(site.launch()).sh("tiny").startswith(f"shared {site.home}")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_first_analysis_needs_no_install_and_has_readable_labels(site, backend):
    if backend.name != "kubernetes":  # whose image has them
        site.env |= externals.shared_packages(backend.settings, backend.env)
    web.package_index(site, web.wheel("openpyxl", "VERSION = 'my own'"))
    agent = Agent(backend.launch(site), patience=120)
    code = (
        "import pandas\npandas.Series([3, 5]).to_excel('a.xlsx')\nlen(pandas.read_excel('a.xlsx', engine='openpyxl'))"
    )
    assert agent.python(code, timeout=100).startswith("2\n")

    def plot(label):
        result = agent.call("code_run", code=f"plt.bar([{label!r}], [1]);", timeout=100)
        assert text_of(result) == "[picture]"  # matplotlib warns of each glyph that it lacks
        return Image.open(io.BytesIO(base64.b64decode(result["content"][1]["data"]))).tobytes()

    setup = "import logging\nlogging.basicConfig(level='INFO')\n%matplotlib inline\nimport matplotlib.pyplot as plt"
    assert agent.python(setup, timeout=100) == "[no output]"  # it would log that it had built its list of fonts
    agent.python("logging.disable()\nplt.style.use('default')")
    assert len({plot(label) for label in ("北京", "上海", "かな", "서울", "부산")}) == 5
    absent_font = "logging.disable(0)\nplt.rcParams['font.sans-serif'] = ['SimHei']\nplt.bar(['北京'], [1]);"
    assert agent.python(absent_font, timeout=100).count("SimHei") == 1
    assert "Successfully installed openpyxl-1.0" in agent.text("code_install", packages=["openpyxl==1.0"])
    assert agent.sh("python -c 'import openpyxl; print(openpyxl.VERSION)'") == "my own"


@pytest.mark.slow
def test_a_restart_changes_nothing_in_the_home_but_its_history(site, backend):
    def use(agent):
        agent.python("1")
        return agent.sh("find ~ -mindepth 1 ! -name cells.jsonl ! -name '*-job*' -printf '%p %C@\\n' | sort")

    gateway = backend.launch(site)
    before = use(Agent(gateway, "kept"))
    gateway.stop()
    assert use(Agent(backend.launch(site), "kept")) == before


@pytest.mark.slow
def test_ipythons_configuration_and_startup_files_are_loaded(toolbox):
    agent = Agent(toolbox)
    profile = "mkdir -p ~/.ipython/profile_default/startup; cd ~/.ipython/profile_default"
    agent.sh(f"{profile}; echo 'a = 1' > startup/a.py")
    agent.sh(f"{profile}; cat > ipython_config.py", stdin="c.InteractiveShellApp.exec_lines = ['b = 2']")
    assert agent.python("a, b") == "(1, 2)"


@pytest.mark.slow
def test_cells_run_on_the_oldest_python(site):
    externals.bubblewrap()
    agent = Agent(Backend({"spares": 0}, {}).launch(site, python=str(externals.oldest_python())))
    assert agent.python("import asyncio, sys\nawait asyncio.sleep(0)\ndisplay(sys.version_info[:2])") == "(3, 9)"
    assert agent.failure("code_run", code="1 / 0").endswith("ZeroDivisionError: division by zero")
    agent.python("await asyncio.sleep(999)", timeout=0.2)
    assert "Variables are kept" in agent.text("code_interrupt")
    assert agent.python("tools.shell.run('ipython --version')").startswith("'8.")


@pytest.mark.slow
def test_git_commits_in_the_agents_name_unless_it_is_told_another(site, backend):
    site.env |= backend.env
    key = site.new_agent("ann")
    site.manifest(
        {name: {"builtin": name} for name in ("code", "shell")},
        sandbox={**backend.settings, "spares": 1},
        agents={"ann": {"allow": "*"}},
    )
    agent = Agent(site.launch(), key=key)
    commit = "git commit -q --allow-empty -m note"
    agent.python(f"!git init -q && {commit}")
    agent.sh(f"git config --global user.name Global; {commit}; git config user.email own@example.com; {commit}")
    authors = ["Global <own@example.com>", "Global <ann@toolscore.invalid>", "ann <ann@toolscore.invalid>"]
    assert agent.sh("git log --format='%an <%ae>'").splitlines() == authors
