"""The seccomp filter, which refuses the system calls that ordinary programs do not need.

It is a table, because libseccomp is missing from many images and hosts. The choice of calls follows the default
profiles of Docker and Flatpak, except that debuggers work. A filter is a program in classic BPF: see seccomp(2).
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterable

# By what `uname -m` says: the column of the tables below, and the kernel's AUDIT_ARCH value.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

# The number of each call on x86-64 and on aarch64.
REFUSED_CALLS = {
    # Large parts of the kernel that any user can reach
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "fanotify_init": (300, 262),
    "modify_ldt": (154, None),
    "uselib": (134, None),
    "mbind": (237, 235),
    "set_mempolicy": (238, 237),
    "move_pages": (279, 239),
    "migrate_pages": (256, 238),
    # Mounts and namespaces
    "mount": (165, 40),
    "umount2": (166, 39),
    "pivot_root": (155, 41),
    "chroot": (161, 51),
    "setns": (308, 268),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fspick": (433, 433),
    "mount_setattr": (442, 442),
    "open_by_handle_at": (304, 265),
    # The administration of the machine
    "kexec_load": (246, 104),
    "kexec_file_load": (320, 294),
    "init_module": (175, 105),
    "finit_module": (313, 273),
    "delete_module": (176, 106),
    "reboot": (169, 142),
    "swapon": (167, 224),
    "swapoff": (168, 225),
    "acct": (163, 89),
    "quotactl": (179, 60),
    "quotactl_fd": (443, 443),
    "syslog": (103, 116),
    "settimeofday": (164, 170),
    "clock_settime": (227, 112),
    "iopl": (172, None),
    "ioperm": (173, None),
    "vhangup": (153, 58),
}
CHECKED_CALLS = {
    "clone": (56, 220),
    "clone3": (435, 435),
    "unshare": (272, 97),
    "ioctl": (16, 29),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "personality": (135, 92),
    "fallocate": (285, 47),
}
_LAST_KNOWN_CALL = 452  # fchmodat2, of Linux 6.6. Programs do without a later call if they are told that there is none
_X32_BIT = 0x40000000

_NEW_NAMESPACES = 0x7E020000  # the CLONE_NEW* flags, except the next
_NEW_TIME_NAMESPACE = 0x80
_TERMINAL_INPUT = (0x5412, 0x541C)  # TIOCSTI and TIOCLINUX
_SOCKET_FAMILIES = (1, 2, 10, 16)  # Unix, IPv4, IPv6 and netlink
_PERSONALITIES = (0, 0x8, 0x20000, 0x20008, 0x40000, 0xFFFFFFFF)  # Docker's, and ADDR_NO_RANDOMIZE for debuggers
_PUNCH_HOLE = 0x2

_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24  # in seccomp_data. Arguments: the low half
_ALLOWED, _ERRNO = 0x7FFF0000, 0x00050000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2

Program = list[bytes]


class _ProgramHeader(ctypes.Structure):
    """The kernel's `sock_fprog`."""

    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def is_supported() -> bool:
    """Whether there is a table for this processor, and this Python is not a 32-bit program."""
    return os.uname().machine in _ARCHITECTURES and sys.maxsize > 2**32


def refuse_risky_calls() -> None:
    """For this process and all that it starts. Call it before any thread. Raises `OSError` if the kernel refuses."""
    column, architecture = _ARCHITECTURES[os.uname().machine]
    refuse = _fail(errno.EPERM)
    rules = {
        "clone": [_load(_FIRST_ARGUMENT), *_if(_IF_ANY_BIT, _NEW_NAMESPACES, refuse), *_ALLOW],
        "unshare": [_load(_FIRST_ARGUMENT), *_if(_IF_ANY_BIT, _NEW_NAMESPACES | _NEW_TIME_NAMESPACE, refuse), *_ALLOW],
        "clone3": _fail(errno.ENOSYS),  # a filter cannot read its flags. The C library then uses clone
        "ioctl": [_load(_SECOND_ARGUMENT), *_if_one_of(_TERMINAL_INPUT, refuse), *_ALLOW],
        "personality": [_load(_FIRST_ARGUMENT), *_if_one_of(_PERSONALITIES, _ALLOW), *refuse],
    }
    for name in ("socket", "socketpair"):
        rules[name] = [_load(_FIRST_ARGUMENT), *_if_one_of(_SOCKET_FAMILIES, _ALLOW), *_fail(errno.EAFNOSUPPORT)]
    # 32-bit and x32 calls have other numbers, so they would pass every rule.
    program = [_load(_ARCHITECTURE), *_unless_equal(architecture, refuse), _load(_NUMBER)]
    program += _if(_IF_ANY_BIT, _X32_BIT, refuse)
    program += _if(_IF_ABOVE, _LAST_KNOWN_CALL, _fail(errno.ENOSYS))
    for name, rule in rules.items():
        program += _if(_IF_EQUAL, CHECKED_CALLS[name][column], rule)
    program += _if_one_of(filter(None, (numbers[column] for numbers in REFUSED_CALLS.values())), refuse)
    _install([*program, *_ALLOW])


def refuse_preallocation() -> None:
    """`fallocate` can take a whole disk between two checks of the cap.

    Many file systems lack it, so a program that is told so writes its file in the ordinary way.
    """
    column, architecture = _ARCHITECTURES[os.uname().machine]
    rule = [_load(_SECOND_ARGUMENT), *_if(_IF_ANY_BIT, _PUNCH_HOLE, _ALLOW), *_fail(errno.EOPNOTSUPP)]
    program = [_load(_ARCHITECTURE), *_unless_equal(architecture, _ALLOW), _load(_NUMBER)]
    _install([*program, *_if(_IF_EQUAL, CHECKED_CALLS["fallocate"][column], rule), *_ALLOW])


def _install(program: Program) -> None:
    header = _ProgramHeader(len(program), b"".join(program))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)
    if prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(_PR_SET_SECCOMP, _MODE_FILTER, ctypes.addressof(header), 0, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _instruction(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def _load(offset: int) -> bytes:
    return _instruction(_LOAD, offset)


def _fail(number: int) -> Program:
    return [_instruction(_RETURN, _ERRNO | number)]


def _if(test: int, value: int, then: Program) -> Program:
    """This tests what was last loaded. `then` must end by returning."""
    return [_instruction(test, value, skip_if_false=len(then)), *then]


def _unless_equal(value: int, then: Program) -> Program:
    return [_instruction(_IF_EQUAL, value, skip_if_true=len(then)), *then]


def _if_one_of(values: Iterable[int], then: Program) -> Program:
    return [each for value in values for each in _if(_IF_EQUAL, value, then)]


_ALLOW = [_instruction(_RETURN, _ALLOWED)]
