"""When to start a server again. This only decides: it has no clock and starts nothing."""

from dataclasses import dataclass

FIRST_DELAY_SECONDS = 0.25
MAX_DELAY_SECONDS = 30.0
STABLE_SECONDS = 10.0
MAX_ATTEMPTS = 5
COOLDOWN_SECONDS = 60.0  # after giving up, before a call may have it tried once more


@dataclass
class RestartPolicy:
    """Exponential back-off over the failures in a row."""

    gives_up: bool = True  # false for a remote server, whose outages end without our help
    failures: int = 0

    def after_failure(self, *, ran_for: float = 0, during_call: bool = False) -> float | None:
        """The seconds to wait before the next start, or None to give up.

        An exit during a call is no crash loop: the caller sets its pace, and a single tool may be the cause.
        """
        if ran_for >= STABLE_SECONDS or during_call:
            self.failures = 0
        self.failures += 1
        if self.gives_up and self.failures >= MAX_ATTEMPTS:
            return None
        return min(FIRST_DELAY_SECONDS * 2.0 ** min(self.failures - 1, 16), MAX_DELAY_SECONDS)

    def reset(self) -> None:
        self.failures = 0
