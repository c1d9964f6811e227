"""A command's whole stdout and stderr, kept apart for a cell that runs it."""

from toolscore.common.result_fields import MAX_FIELD_CHARS, Fields

from .._shared.output import guess_undecoded

STREAMS = ("stdout", "stderr")


class WholeStreams:
    """Keeps all that a command prints, until there is too much or it is told to let go."""

    def __init__(self) -> None:
        self.size = 0
        self._parts: dict[str, list[str]] = {name: [] for name in STREAMS}
        self._lost: dict[str, str] = {}  # why, for each stream that is not whole

    def add(self, stream: str, text: str) -> None:
        if stream in self._lost:
            return
        self._parts[stream].append(text)
        self.size += len(text)
        if self.size > MAX_FIELD_CHARS:
            largest = max(STREAMS, key=self._size_of)
            reason = f"The command printed more than {MAX_FIELD_CHARS:,} characters. Redirect it to a file."
            self._discard(largest, reason)

    def forget(self) -> None:
        for stream in STREAMS:
            self._discard(stream, "Only the latest jobs' output is kept whole. Redirect it to a file.")

    def add_to(self, fields: Fields) -> None:
        fields.missing.update(self._lost)
        for stream in STREAMS:
            if stream not in self._lost:
                text, note = guess_undecoded("".join(self._parts[stream]))
                fields.values[stream] = text
                fields.note = fields.note or note

    def _size_of(self, stream: str) -> int:
        return sum(map(len, self._parts[stream]))

    def _discard(self, stream: str, reason: str) -> None:
        self.size -= self._size_of(stream)
        self._parts[stream].clear()
        self._lost.setdefault(stream, reason)
