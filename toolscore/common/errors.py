"""Errors whose message is written for a person, and is shown without a traceback."""


class Failure(Exception):
    """The work could not be done."""

    exit_status = 1


class UsageError(Failure):
    """The request itself is wrong, such as a bad option or manifest."""

    exit_status = 2


class Outage(Failure):
    """Something that the work depends on is down. The caller is not at fault."""
