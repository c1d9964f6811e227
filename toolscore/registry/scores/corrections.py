"""What callers changed after a mistake to make a call work, and the hint that follows from several such cases.

Only the names of arguments and tools are kept, and never a value, so a hint shows nothing of another agent's data.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from toolscore.store.record import Correction

MIN_EXAMPLES = 2
MIN_SHARE = 0.7  # of the examples, which must all have made a change for it to be named
MAX_NAMES = 3
HINT_START = "Hint: earlier calls that failed in this way worked once the caller"


def usual_correction(examples: Sequence[Correction]) -> Correction:
    """The changes that most of the examples have in common."""
    needed = max(MIN_EXAMPLES, MIN_SHARE * len(examples))

    def usual(lists: list[list[str]], needed: float = needed) -> list[str]:
        counts = Counter(name for names in lists for name in names)
        return sorted(name for name, times in counts.items() if times >= needed)

    changed = usual([each.changed for each in examples])
    added = usual([each.added for each in examples])
    removed = usual([each.removed for each in examples])
    # If other arguments already explain the success, a tool is named only if no caller did without it.
    needed_for_tool = len(examples) if changed or added or removed else needed
    return Correction("", changed, added, removed, usual([each.called_first for each in examples], needed_for_tool))


def hint_for(usual: Correction, given: Collection[str], known: Collection[str], first_tools: list[str]) -> str | None:
    """The hint for a call with the arguments `given`, of a tool with the arguments `known`.

    A name is shown only if the caller gave it or can see it, since another agent may have made it up.
    """
    steps = {
        "called {} first": first_tools,
        "changed {}": [name for name in usual.changed if name in given],
        "added {}": [name for name in usual.added if name in known and name not in given],
        "left out {}": [name for name in usual.removed if name in given],
    }
    if not 0 < sum(map(len, steps.values())) <= MAX_NAMES:
        return None
    parts = [step.format(" and ".join(f"`{name}`" for name in names)) for step, names in steps.items() if names]
    return f"{HINT_START} {', and '.join(parts)}."
