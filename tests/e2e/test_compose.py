"""The Dockerfile's image and docker-compose.yml, on a real engine that can pull nothing."""

import contextlib
import json
import shutil

import pytest

from tests.support.engine import PRODUCT_IMAGE, client, engine_with_networks
from tests.support.externals import ROOT, cluster_programs, run
from tests.support.postgres import PASSWORD, Postgres
from tests.support.replicas import Reachable
from tests.support.sandboxes import Agent
from tests.support.site import KEY, eventually

pytestmark = pytest.mark.slow

HOST = "10.89.0.1"
# PostgreSQL's image cannot be had, so its name leads to a server of the test's.
OVERRIDE = {
    "services": {"gateway": {"image": PRODUCT_IMAGE, "extra_hosts": [f"postgres:{HOST}"]}},
    "networks": {"default": {"ipam": {"config": [{"subnet": "10.89.0.0/24", "gateway": HOST}]}}},
}


@pytest.fixture(scope="module")
def engine():
    with engine_with_networks() as address:
        yield address


def test_the_image_serves_as_it_is_without_root(site, engine):
    with contextlib.closing(client(engine)) as docker:
        container = docker.containers.run(
            PRODUCT_IMAGE, detach=True, network_mode="host", environment={"TOOLSCORE_KEY": KEY}
        )
        site.cleanup.callback(container.remove, force=True)
        eventually(lambda: b"Connect over" in container.logs())
        agent = Agent(Reachable(site, "http://127.0.0.1:8765"))
        agent.text("memory_add", text="My dog is called Rex.")
        assert "note" not in agent.mcp.value("memory_query", query="pet")  # which a missing model would give
        assert "There is no sandbox" in agent.failure("code_run", code="1")  # under Docker's own seccomp profile
        assert container.exec_run(["id", "-u"]).output == b"10001\n"
        container.stop()
        assert container.wait()["StatusCode"] == 0


def test_compose_brings_up_a_gateway_on_postgresql_whose_sandbox_works_without_privilege(site, engine):
    def compose(*arguments):
        variables = {"DOCKER_HOST": engine, "TOOLSCORE_KEY": KEY, "HOME": site.user_home, "PATH": site.env["PATH"]}
        return run(cluster_programs() / "docker-compose", *arguments, cwd=site.folder, env=variables)

    shutil.copy(ROOT / "docker-compose.yml", site.folder)
    shutil.copytree(ROOT / "deploy", site.folder / "deploy")
    site.write(".env", f"POSTGRES_PASSWORD={PASSWORD}\n")
    services = json.loads(compose("config", "--format", "json"))["services"]
    assert services.keys() == {"gateway", "postgres", "searxng"}
    assert "docker.sock" not in json.dumps(services)
    site.write("docker-compose.override.yml", OVERRIDE)
    database = site.cleanup.enter_context(contextlib.closing(Postgres("0.0.0.0", 5432)))
    site.env["TOOLSCORE_DATABASE_URL"] = database.new_database(name="toolscore")
    site.cleanup.callback(compose, "down", "--volumes")
    compose("up", "--no-deps", "--no-build", "--wait", "gateway")  # until its health check passes

    agent = Agent(Reachable(site, "http://127.0.0.1:8765"))
    assert agent.python(
        "import os; open('page.html', 'w').write('<h1>Inside</h1>'); os.path.exists('/data')"
    ).startswith("False")
    assert agent.sh("python -c 'import pandas; print(pandas.__file__)'").startswith("/opt/toolscore/packages/host/")
    assert "PGPASSWORD" not in agent.sh("cat /proc/*/environ 2> /dev/null; env")
    assert "Seccomp:\t2" in agent.sh("cat /proc/self/status")
    agent.job("python -m http.server 8000", until="Serving")
    assert "Inside" in agent.text("browser_navigate", url="http://localhost:8000/page.html")
    agent.text("memory_add", text="kept")
    with contextlib.closing(client(engine)) as docker:
        (settings,) = (each.attrs["HostConfig"] for each in docker.containers.list())
    assert (settings["Privileged"], settings["CapAdd"], settings["CapDrop"]) == (False, None, ["ALL"])
    compose("stop", "gateway")
    assert (site.sql("SELECT count(*) FROM memories"), site.sql("SELECT count(*) FROM replicas")) == (1, 0)
