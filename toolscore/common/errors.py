"""Errors whose message is written for a person, and is shown without a traceback."""

import errno
import sys


class Failure(Exception):
    """The work could not be done."""

    exit_status = 1


class UsageError(Failure):
    """The request itself is wrong, such as a bad option or manifest."""

    exit_status = 2


class Outage(Failure):
    """Something that the work depends on is down. The caller is not at fault."""


def is_broken_pipe(error: BaseException) -> bool:
    """Whether a write failed because nobody reads. Windows reports that as an invalid argument."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None and error.winerror is None
    return isinstance(error, BrokenPipeError)
