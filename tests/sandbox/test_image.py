"""What goes into the Docker back end's image."""

import tomllib
from importlib import metadata

from packaging.requirements import Requirement

from tests.support.externals import ROOT
from toolscore.sandbox.backends.docker.image import pinned_requirements


def test_the_image_gets_the_sandbox_extra_and_what_it_needs_at_the_hosts_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    libraries = [Requirement(each).name for each in project["optional-dependencies"]["sandbox"]]
    pins = dict(each.split("==") for each in pinned_requirements())
    for name in (*libraries, "pydantic-core", "pyzmq"):
        assert pins[name] == metadata.version(name)
    assert not pins.keys() & {"toolscore", "fastapi", "sqlalchemy", "docker"}
    assert "toolscore[sandbox]" in project["dependencies"]
