"""Docker Desktop cannot bind a Unix socket in a folder that it shares from the host, so none may be put there."""

import sys

import pytest

from tests.support.sandboxes import Agent

AS_DESKTOP = """
import runpy
from toolscore.sandbox.backends.docker import backend
backend.is_desktop = lambda details: True
runpy.run_module("toolscore", run_name="__main__", alter_sys=True)
"""
BIND_IN_TMP = "import socket; server = socket.socket(socket.AF_UNIX); server.bind('/tmp/socket')"


def sockets_in(folder):
    return [each for each in folder.rglob("*") if each.is_socket()]


@pytest.mark.backends("bubblewrap")
def test_the_kernel_and_a_cells_tool_calls_use_no_socket_on_the_hosts_disk(toolbox):
    assert "called" in Agent(toolbox).python("tools.shell.run(command='echo called').stdout")
    assert sockets_in(toolbox.site.home) == []


@pytest.mark.backends("docker")
def test_on_docker_desktop_tmp_is_not_shared_from_the_host_and_still_counts_as_disk(site, backend):
    backend.manifest(site, diskMb=20)
    agent = Agent(site.launch(command=[sys.executable, "-c", AS_DESKTOP]))
    assert "called" in agent.python(f"{BIND_IN_TMP}; tools.shell.run(command='echo called').stdout")
    assert agent.sh("find /tmp -type s") == "/tmp/socket"
    assert sockets_in(site.home) == []
    assert "The workspace is full" in str(agent.call("shell_run", command="head -c 30M /dev/zero > /tmp/big"))
