"""Starting and ending servers on Windows."""

import sys

import psutil
import pytest

from tests.support.site import eventually, is_alive

SERVER = """
    import os, subprocess, sys
    from toolscore import lifespan, tool

    SLEEPER = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    ORPHANER = f"import subprocess, sys; subprocess.Popen([sys.executable, '-S', '-c', {SLEEPER!r}], stdout=1)"

    @lifespan
    def life():
        yield
        open("stopped", "w").close()

    @tool
    def spawn() -> list[int]:
        "Start a child, a grandchild whose parent has gone, and a child with no console and no mark."
        bare = {"env": {"SYSTEMROOT": os.environ["SYSTEMROOT"]}, "creationflags": subprocess.DETACHED_PROCESS}
        children = [
            subprocess.Popen([sys._base_executable, "-S", "-c", code], stdout=subprocess.PIPE, **options)
            for code, options in ((SLEEPER, {}), (ORPHANER, {}), (SLEEPER, bare))
        ]
        return [os.getpid(), *(int(child.stdout.readline()) for child in children)]

    @tool
    def noisy() -> str:
        "Print, and have a child print and read."
        print("na\\u00efve \\u4e16\\u754c")
        subprocess.run([sys._base_executable, "-S", "-c", "import sys; print('from a child', sys.stdin.read())"])
        return "one\\r\\ntwo\\x1a"
"""
ARGUMENTS_SERVER = """
    import os, sys
    from toolscore import serve, tool

    @tool
    def given() -> list[str]:
        "Its arguments, and its PATH."
        return [*sys.argv[1:], os.environ["PATH"]]

    serve()
"""
AWKWARD = [
    "plain",
    "two words",
    "",
    "https://127.0.0.1/?a=1&b=2",
    "a|b>c",
    "^",
    "(x)",
    '{"a": "b & c"}',
    "C:\\a b\\",
    "é",
]


def test_a_servers_descendants_end_when_it_is_stopped_and_when_the_gateway_is_killed(site):
    site.write("server.py", SERVER)
    site.manifest({"a": {"python": "server.py"}})
    gateway = site.launch()
    client = gateway.connect()
    assert client.text("a_noisy") == "one\r\ntwo\x1a"
    log = next(site.home.glob("logs/*/a-*.log"))
    eventually(lambda: all(words in log.read_text("utf-8") for words in ("naïve 世界", "from a child")))

    family = client.value("a_spawn")
    assert all(map(is_alive, family))
    site.manifest({"b": {"python": "server.py"}})
    eventually(lambda: not any(map(is_alive, family)))
    assert (site.folder / "stopped").exists()

    eventually(lambda: "b_spawn" in client.tools())
    family = client.value("b_spawn")
    assert all(map(is_alive, family))
    psutil.Process(*site.gateway_pids()).kill()
    eventually(lambda: not any(map(is_alive, family)))


@pytest.fixture
def batch_file(site):
    """A program on the PATH as npm installs one, in a folder with a space in its name."""
    site.write("my programs/server.py", ARGUMENTS_SERVER)
    site.write("my programs/served", "#!/bin/sh\n")
    return site.write("my programs/served.cmd", f'@echo off\r\n"{sys.executable}" "%~dp0server.py" %*\r\n'.encode())


def test_a_batch_file_is_found_on_the_path_and_gets_its_arguments_unchanged(site, batch_file):
    site.write("served.cmd", "@echo The current folder is not on the PATH.")
    path = f"{batch_file.parent};{site.env['PATH']}"
    servers = {"s": {"command": "served", "args": AWKWARD, "env": {"Path": path}}}
    site.manifest({**servers, "broken": {"command": str(batch_file), "args": ["two\nlines"]}})
    gateway = site.launch()
    assert gateway.connect().value("s_given") == [*AWKWARD, path]
    gateway.says("cannot take an argument that has a line break")
