"""Errors whose message is written for a person, and is shown without a traceback."""


class Failure(Exception):
    """The work could not be done."""

    exit_status = 1


class UsageError(Failure):
    """What was asked for is itself wrong."""

    exit_status = 2


class Outage(Failure):
    """Something that the work depends on is down, through no fault of whoever asked."""
