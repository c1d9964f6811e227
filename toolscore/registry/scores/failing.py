"""When a tool counts as failing now. The scores and the report share this rule."""

RECENT_CALLS = 10
RECENT_FAILURES = 3  # among the recent calls
RECOVERY_CALLS = 5  # successes in a row, after which it is no longer failing
CLEAN_CALLS = 20  # successes in a row, after which a new failure begins a new spell of failures


def is_failing(successes_since_failure: int, recent_failures: int) -> bool:
    """Whether its last call failed, or it fails often and has not recovered."""
    fails_often = recent_failures >= RECENT_FAILURES and successes_since_failure < RECOVERY_CALLS
    return recent_failures > 0 and (successes_since_failure == 0 or fails_often)
