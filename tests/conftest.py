import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support.engine import BASE_IMAGE, docker_engine
from tests.support.externals import Unavailable, bubblewrap
from tests.support.sandboxes import Agent, Backend
from tests.support.site import Site

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A test whose component is missing is skipped, with the reason. In CI nothing may be skipped."""
    report = yield
    if os.environ.get("CI") == "true":
        if report.skipped:
            report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    elif call.excinfo and call.excinfo.errisinstance(Unavailable):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], str(call.excinfo.value))
    return report


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Copied into each home, to spare every test the first migration."""
    site = Site(tmp_path_factory.mktemp("template"))
    site.run("agents", "list")
    return site.home / "toolscore.db"


def _site(root, empty_store):
    site = Site(root)
    site.home.mkdir(0o700)
    shutil.copy(empty_store, site.home)
    try:
        yield site
    finally:
        site.close()


@pytest.fixture
def site(tmp_path, empty_store):
    yield from _site(tmp_path, empty_store)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, empty_store):
    yield from _site(tmp_path_factory.mktemp("shared"), empty_store)


@pytest.fixture(scope="session")
def docker_host():
    with docker_engine() as address:
        yield address


@pytest.fixture(scope="module", params=["bubblewrap", pytest.param("docker", marks=pytest.mark.slow)])
def backend(request):
    if request.param == "docker":
        return Backend(
            {"backend": "docker", "image": BASE_IMAGE}, {"DOCKER_HOST": request.getfixturevalue("docker_host")}
        )
    bubblewrap()
    return Backend({"backend": "bubblewrap", "spares": 0}, {})


@pytest.fixture(scope="module")
def toolbox(backend, tmp_path_factory, empty_store):
    """One gateway with the built-ins, for a module's tests on one back end."""
    for site in _site(tmp_path_factory.mktemp("toolbox"), empty_store):
        yield backend.launch(site)


@pytest.fixture(scope="module")
def agent(toolbox):
    """For tests that can share a workspace."""
    return Agent(toolbox)
