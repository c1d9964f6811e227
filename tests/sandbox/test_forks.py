import os
import shutil

import pytest

from tests.support.checkpoints import WORKSPACE, UndoingAgent
from tests.support.externals import Unavailable
from tests.support.site import eventually

INSTALL = """site=$(python -c 'import site; print(site.getsitepackages()[0])')
mkdir -p $site/{name}/data && echo 'VERSION = {version}' > $site/{name}/__init__.py && : > $site/{name}/data/{version}
printf '#!%s\\nimport {name}; print({name}.VERSION)' $(command -v python) > $VIRTUAL_ENV/bin/{name}
chmod +x $VIRTUAL_ENV/bin/{name}"""
UNINSTALL = """rm -r $(python -B -c 'import {name}; print({name}.__path__[0])')"""


def install(agent, name, version):
    agent.sh(INSTALL.format(name=name, version=version))


def fork(gateway, source, name=None, **body):
    name = name or f"fork-{os.urandom(3).hex()}"
    source.post("/fork", 201, name=name, **body)
    return UndoingAgent(gateway, name)


def layers(site):
    return list(site.home.glob("workspaces/.layers/*"))


@pytest.mark.slow
def test_a_fork_has_the_files_and_packages_and_neither_side_sees_the_others_changes(toolbox):
    source = UndoingAgent(toolbox)
    install(source, "pkg", 1)
    source.sh("mkdir empty; echo one > a; chmod 700 a; ln -s a link")
    early, files = source.latest(), source.listing()
    source.python("variable = 5; open('later', 'w').close()")
    old, new = fork(toolbox, source, checkpoint=early), fork(toolbox, source)
    assert (old.listing(), new.listing()) == (files, source.listing())
    assert source.python("variable") == "5"
    assert old.python("import pkg; pkg.VERSION") == "1"  # and nothing is said about the source's cells

    install(source, "pkg", 22)
    install(old, "pkg", 333)
    source.sh("echo source >> a")
    old.sh("echo old >> a")
    assert [each.sh("pkg; cat a") for each in (source, old, new)] == ["22\none\nsource", "333\none\nold", "1\none"]
    assert fork(toolbox, source).sh("pkg") == "22"
    assert source.rest("DELETE").status_code == 204
    assert (new.sh("pkg"), fork(toolbox, old).sh("pkg")) == ("1", "333")
    new.sh("rm a")
    new.restore()
    assert new.get("a") == b"one\n"


def test_a_fork_that_cannot_be_made_leaves_nothing(toolbox):
    source = UndoingAgent(toolbox)
    source.sh("true")
    assert "no checkpoint" in source.post("/fork", 404, name="never", checkpoint="c9-none")["detail"]
    assert "Choose another name" in source.post("/fork", 409, name=source.workspace)["detail"]
    assert "64 letters" in source.post("/fork", 400, name="../up")["detail"]
    source.post("/fork", 422)
    assert UndoingAgent(toolbox, "never").rest("GET").status_code == 404
    UndoingAgent(toolbox, "absent").post("/fork", 404, name="never")
    assert source.sh("echo alive") == "alive"


@pytest.mark.slow
@pytest.mark.backends("bubblewrap")
def test_forks_share_one_copy_of_the_packages_which_outlives_overlays_and_goes_with_its_last_user(site, backend):
    gateway = backend.launch(site, servers=WORKSPACE)
    source = UndoingAgent(gateway, "source")
    for name in ("kept", "gone", "redone"):
        install(source, name, 1)
    forks = [fork(gateway, source, name) for name in ("one", "two")]
    if not layers(site):
        raise Unavailable("This bubblewrap, or this disk, has no overlays.")
    assert len(layers(site)) == 1
    forks[0].sh(UNINSTALL.format(name="gone") + "; " + UNINSTALL.format(name="redone"))
    install(forks[0], "redone", 22)
    gateway.stop()

    gateway = site.launch()
    grandchild = fork(gateway, UndoingAgent(gateway, "one"), "three")  # whose source is stopped, so nothing is copied
    assert len(list(site.home.glob("workspaces/**/kept/__init__.py"))) == 2
    check = "kept; gone 2>&1 | tail -n 1; redone; ls $VIRTUAL_ENV/lib/*/site-packages/redone/data"
    expected = "1\nModuleNotFoundError: No module named 'gone'\n22\n22"
    assert grandchild.sh(check) == UndoingAgent(gateway, "one").sh(check) == expected
    gateway.stop()

    old_bwrap = site.write("bin/bwrap", f'#!/bin/sh\n[ "$1" = --help ] && exit\nexec {shutil.which("bwrap")} "$@"\n')
    old_bwrap.chmod(0o755)
    gateway = site.launch(env={"PATH": f"{old_bwrap.parent}:{os.environ['PATH']}"})
    grandchild = UndoingAgent(gateway, "three")
    assert grandchild.sh(check) == fork(gateway, grandchild, "four").sh(check) == expected
    for name in ("source", "one", "two"):
        assert UndoingAgent(gateway, name).rest("DELETE").status_code == 204
    eventually(lambda: not layers(site))
    assert grandchild.sh(check) == expected


@pytest.mark.slow
@pytest.mark.backends("bubblewrap")
def test_a_fork_needs_only_one_place_and_without_a_sandbox_its_scripts_run_its_own_python(site, backend):
    gateway = backend.launch(site, "--sandbox", "none", maxWorkspaces=1, minIdleTime=0)
    source = UndoingAgent(gateway)
    install(source, "pkg", 1)
    copy = fork(gateway, source)
    install(source, "pkg", 22)
    assert copy.sh("pkg") == "1"
