"""The seccomp filter under bubblewrap: what it refuses, and that ordinary programs work under it."""

import os
import re
from pathlib import Path

import pytest

from tests.support import externals
from tests.support.externals import Unavailable
from toolscore.sandbox.inside.seccomp import CHECKED_CALLS, REFUSED_CALLS

pytestmark = pytest.mark.backends("bubblewrap")

COLUMN = 0 if os.uname().machine == "x86_64" else 1
NUMBERS = {name: numbers[COLUMN] for name, numbers in {**REFUSED_CALLS, **CHECKED_CALLS}.items()}
CALLER = """
import ctypes, errno
def outcome(*arguments):
    failed = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, arguments)) == -1
    return errno.errorcode[ctypes.get_errno()] if failed else "done"
"""
THIRTY_TWO_BIT_GETPID = """
#include <stdio.h>
int main(void) { int result = 20; __asm__ volatile("int $0x80" : "+a"(result)); printf("%d", result); }
"""


def outcome(agent, *arguments):
    return agent.python(f"{CALLER}print(outcome(*{arguments}))")


@pytest.mark.parametrize(("column", "header"), [(0, "*/asm/unistd_64.h"), (1, "asm-generic/unistd.h")])
def test_the_numbers_are_those_of_the_kernels_headers(column, header):
    if not (path := next(Path("/usr/include").glob(header), None)):
        raise Unavailable("The kernel's headers (linux-libc-dev) are not installed.")
    defined = {name: int(number) for name, number in re.findall(r"define __NR_(\w+)\s+(\d+)", path.read_text())}
    ours = {name: numbers[column] for name, numbers in {**REFUSED_CALLS, **CHECKED_CALLS}.items()}
    assert ours == {name: defined.get(name) for name in ours}


def test_calls_that_ordinary_programs_do_not_need_are_refused(agent):
    assert agent.sh("grep -h ^Seccomp: /proc/1/status /proc/self/status").split()[1::2] == ["2", "2"]
    # Without the filter, each of these would fail for its arguments, with another error.
    for name in ("keyctl", "add_key", "bpf", "perf_event_open", "io_uring_setup", "io_uring_enter", "setns", "mbind"):
        assert outcome(agent, NUMBERS[name], -1, 0, -1, 0, 0) == "EPERM", name
    assert outcome(agent, NUMBERS["unshare"], 0x10000001) == "EPERM"
    assert outcome(agent, NUMBERS["clone"], 0x10000200) == "EPERM"
    assert outcome(agent, NUMBERS["clone3"], 0, 0) == "ENOSYS"
    assert (
        outcome(agent, NUMBERS["ioctl"], -1, 0x5412) == outcome(agent, NUMBERS["ioctl"], -1, 2**32 + 0x5412) == "EPERM"
    )
    assert outcome(agent, NUMBERS["personality"], 0x0400000) == "EPERM"
    assert outcome(agent, NUMBERS["socket"], 17, 3, 0) == "EAFNOSUPPORT"
    assert outcome(agent, NUMBERS["unshare"], 0) == outcome(agent, NUMBERS["personality"], 0xFFFFFFFF) == "done"
    assert outcome(agent, NUMBERS["ioctl"], -1, 0) == "EBADF"


def test_calls_in_the_32_bit_conventions_are_refused(agent):
    if COLUMN:
        raise Unavailable("This takes an x86-64 machine.")
    externals.system_program("gcc", "gcc")
    assert outcome(agent, 0x40000000 + 39) == "EPERM"  # getpid, as x32 has it
    agent.put("getpid.c", THIRTY_TWO_BIT_GETPID.encode())
    assert re.match(r"-1\n|.*Segmentation fault", agent.attempt("gcc getpid.c -o getpid && ./getpid; exit $?"))


NODE = 'fs.promises.writeFile("n", "6").then(() => console.log(child_process.execSync("cat n") * 7))'
MULTIPROCESSING = "import multiprocessing as m; print(m.Pool(2).map(abs, [-1]), m.Manager().list([2]))"
PROGRAMS = {
    "make": ("echo 'int main() { return 7; }' > seven.c && make -s -j2 seven && ./seven || echo $?", "7"),
    "git": ("git init -q repo && cd repo && git commit -q --allow-empty -m first && git log --format=%s", "first"),
    "node": (f"node -e '{NODE}'", "42"),
    "python3": (f"python -c '{MULTIPROCESSING}'", "[1] [2]"),
    "strace": ("strace -f -qq -e trace=chdir sh -c 'cd /tmp' 2>&1", 'chdir("/tmp")'),
    "gdb": ("gdb -q -batch -ex run --args echo debugged 2>&1 | grep -E '^debugged|randomization'", "debugged"),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_ordinary_programs_work(agent, program):
    """The tests of the browser and of installing packages run under the filter too."""
    externals.system_program(program, program)
    command, expected = PROGRAMS[program]
    assert agent.sh(command).startswith(expected)
