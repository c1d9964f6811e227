"""When to stop sending one caller's calls to a failing server. Decisions only: time is passed in."""

from dataclasses import dataclass, field

FAULTS_TO_OPEN = 5
FIRST_REST_SECONDS = 3.0
LONGEST_REST_SECONDS = 30.0


@dataclass
class Circuit:
    """It holds back only the tools that have faulted, so one that crashes its server does not cost the others."""

    faults: dict[str, int] = field(default_factory=dict)  # in a row, by tool
    last_fault: str = ""
    counted_at: float = 0
    rest: float = 0
    open_until: float = 0

    def wait_for(self, tool: str, now: float) -> float:
        """Seconds until a call may go. The first one after the rest is the trial, and the others go on waiting."""
        if not self.rest or tool not in self.faults:
            return 0
        if now < self.open_until:
            return self.open_until - now
        self.open_until = now + self.rest
        return 0

    def faulted(self, tool: str, reason: str, began: float, now: float) -> None:
        if began < self.counted_at:
            return  # one crash ends many calls, and is still one fault
        self.faults[tool], self.last_fault, self.counted_at = self.faults.get(tool, 0) + 1, reason, now
        if sum(self.faults.values()) >= FAULTS_TO_OPEN:
            self.rest = min(2 * self.rest or FIRST_REST_SECONDS, LONGEST_REST_SECONDS)
            self.open_until = now + self.rest

    def answered(self, tool: str) -> None:
        """A tool that was failing shows the whole server well again; another only ends the row."""
        stubborn = {name: times for name, times in self.faults.items() if times >= FAULTS_TO_OPEN}
        self.faults = {} if tool in self.faults else stubborn
