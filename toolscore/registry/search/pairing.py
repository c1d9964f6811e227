"""Deciding which tool each search led to, from the calls that followed it in the same run.

An agent often makes several searches, and then several calls. Such searches and their calls are a "round".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from toolscore.store.searches import LaterCall, Search

SEARCHES_IN_A_ROUND = 5  # earlier ones were given up on
CALLS_IN_A_ROUND = 20
ROUND_SECONDS = 300.0
SETTLING_SECONDS = 3.0  # by then, other replicas have stored their part of a round


@dataclass
class Round:
    """Consecutive searches, and the calls up to the next search."""

    searches: list[Search] = field(default_factory=list)
    calls: list[LaterCall] = field(default_factory=list)

    def tools_by_search(self) -> dict[str, str]:
        """The tool that each search led to, by the search's id.

        A successful call belongs to the search that listed its tool highest. If none listed the first such call's
        tool, it is guessed to belong to the last search, until a tool which that search did list is called.
        """
        deadline = self.searches[-1].started + ROUND_SECONDS
        calls = [call for call in self.calls[:CALLS_IN_A_ROUND] if call.succeeded and call.started <= deadline]
        latest_first = self.searches[::-1][:SEARCHES_IN_A_ROUND]
        tools: dict[str, str] = {}
        for tool in dict.fromkeys(call.tool for call in calls):
            places = {each.id: each.listed.index(tool) for each in latest_first if tool in each.listed}
            if unpaired := [search for search in places if search not in tools]:
                tools[min(unpaired, key=places.__getitem__)] = tool
        if calls and calls[0].tool not in tools.values():
            tools.setdefault(latest_first[0].id, calls[0].tool)
        return tools

    def finished_searches(self, now: float, *, is_last: bool) -> list[Search]:
        """Those that later calls cannot change."""
        age, tools = now - self.searches[-1].started, self.tools_by_search()
        is_complete = all(tools.get(each.id) in each.listed for each in self.searches)
        is_over = not is_last or is_complete or len(self.calls) >= CALLS_IN_A_ROUND or age > ROUND_SECONDS
        if is_over and age > SETTLING_SECONDS:
            return self.searches
        return [each for each in self.searches[:-SEARCHES_IN_A_ROUND] if now - each.started > SETTLING_SECONDS]


def rounds(searches: Sequence[Search], calls: Sequence[LaterCall]) -> Iterator[Round]:
    """`calls` are those since the first of `searches`."""
    # A call that made others, as a cell or a failed tool with a fallback does, is not what the agent searched for.
    parents = {call.parent for call in calls}
    events: list[Search | LaterCall] = [*searches, *(call for call in calls if call.id not in parents)]
    current = Round()
    for event in sorted(events, key=lambda each: each.id):
        if isinstance(event, LaterCall):
            current.calls.append(event)
            continue
        if current.calls:
            yield current
            current = Round()
        current.searches.append(event)
    if current.searches:
        yield current
