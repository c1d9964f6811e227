import contextlib
import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

import tests.support.cluster
from tests.support.checkpoints import WORKSPACE, UndoingAgent
from tests.support.cluster import OnCluster
from tests.support.engine import BASE_IMAGE, docker_engine
from tests.support.externals import Unavailable, bubblewrap
from tests.support.networks import in_network_of
from tests.support.postgres import Postgres
from tests.support.sandboxes import Agent, Backend
from tests.support.site import WINDOWS, Site

collect_ignore = [] if WINDOWS else ["windows"]  # tests/e2e/test_platforms.py runs those under Wine

STORES, QUICK = ("sqlite", "postgres"), ("sqlite", "bubblewrap")

os.environ["PYTHONWARNINGS"] = "default"  # so that commands and gateways print every warning, which `Site` looks for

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


def pytest_runtest_setup(item):
    if WINDOWS and (marker := item.get_closest_marker("posix")):
        pytest.skip(f"It needs {marker.args[0]}.")


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Copied into each home, to spare every test the first migration."""
    site = Site(tmp_path_factory.mktemp("template"))
    site.run("agents", "list")
    return site.home / "toolscore.db"


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """With the database `migrated`, to copy."""
    if WINDOWS:
        raise Unavailable("The tests can start PostgreSQL only on Linux.")
    with contextlib.closing(Postgres()) as server:
        url = server.new_database(name="migrated")
        Site(tmp_path_factory.mktemp("template")).run("agents", "list", env={"TOOLSCORE_DATABASE_URL": url})
        yield server


def pytest_generate_tests(metafunc):
    """A test marked `stores` runs on each. So does one that uses a back end, or on those that `backends` names."""

    def run_on(fixture, names):
        if fixture in metafunc.fixturenames:
            cases = [pytest.param(each, marks=[pytest.mark.slow] * (each not in QUICK)) for each in names]
            metafunc.parametrize(fixture, cases, indirect=True, scope="module")

    stores, backends = map(metafunc.definition.get_closest_marker, ("stores", "backends"))
    if stores:
        run_on("store", stores.args or STORES)
    run_on("backend", backends.args if backends else os.environ.get("BACKENDS", "bubblewrap docker").split())


@pytest.fixture(scope="module")
def store(request, empty_store):
    """Gives a site a store with nothing in it."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return lambda site: shutil.copy(empty_store, site.home)
    server = request.getfixturevalue("postgres")
    return lambda site: site.env.update(TOOLSCORE_DATABASE_URL=server.new_database("migrated"))


def _site(root, store):
    site = Site(root)
    site.home.mkdir(0o700)
    store(site)
    try:
        yield site
    finally:
        site.close()


@pytest.fixture
def site(tmp_path, store):
    yield from _site(tmp_path, store)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, store):
    yield from _site(tmp_path_factory.mktemp("shared"), store)


@pytest.fixture(scope="session")
def docker_host():
    with docker_engine() as address:
        yield address


@pytest.fixture(scope="session")
def running_cluster():
    with tests.support.cluster.running_cluster() as running:
        yield running


@pytest.fixture(scope="module")
def cluster(running_cluster):
    """With no workspace in it. The module's tests run in its network."""
    with in_network_of(running_cluster.pid):
        running_cluster.clear()
        yield running_cluster


@pytest.fixture(scope="module")
def backend(request):
    if request.param == "kubernetes":
        return OnCluster(request.getfixturevalue("cluster"))
    if request.param == "docker":
        return Backend(
            {"backend": "docker", "image": BASE_IMAGE}, {"DOCKER_HOST": request.getfixturevalue("docker_host")}
        )
    bubblewrap()
    return Backend({"backend": "bubblewrap", "spares": 0}, {})


@pytest.fixture(scope="module")
def toolbox(backend, tmp_path_factory, store):
    """One gateway with the built-ins, for a module's tests on one back end."""
    for site in _site(tmp_path_factory.mktemp("toolbox"), store):
        yield backend.launch(site, servers=WORKSPACE)


@pytest.fixture(scope="module")
def agent(toolbox):
    """For tests that can share a workspace."""
    return Agent(toolbox)


@pytest.fixture
def undoer(toolbox):
    """An agent in a new workspace, with helpers for its checkpoints."""
    agent = UndoingAgent(toolbox)
    yield agent
    agent.rest("DELETE")
