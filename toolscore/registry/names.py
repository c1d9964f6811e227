"""The names that agents see. Each depends only on its own server, so adding another renames nothing."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from toolscore.manifest.schema.server import server_prefix

_HASH_LENGTH = 8
_READING_WORDS = {"list", "get", "read", "search", "find", "describe", "show", "status", "info", "view", "fetch"}


def suggests_reading(name: str) -> bool:
    """Whether a tool's own name, such as `list_issues` or `git_status`, says that it only reads."""
    return any(word.lower() in _READING_WORDS for word in re.findall(r"[A-Za-z][a-z]*", name[:100])[:2])


def exposed_names(server: str, names: Sequence[str], max_length: int) -> dict[str, str]:
    prefix = server_prefix(server)
    clean_names = {name: cleaned(name) for name in names}
    uses = Counter(clean_names.values())
    exposed: dict[str, str] = {}
    # A name that is fine as it stands keeps its spelling, whatever else comes to look like it.
    for name, clean in clean_names.items():
        if len(prefix) + 1 + len(clean) <= max_length and (clean == name or uses[clean] == 1):
            exposed[name] = f"{prefix}_{clean}"
    taken = set(exposed.values())
    for name, clean in clean_names.items():
        salt = 0
        while name not in exposed:
            digest = hashlib.sha256(f"{server}\0{name}\0{salt}".encode(errors="replace")).hexdigest()
            if (candidate := _shortened(prefix, clean, digest[:_HASH_LENGTH], max_length)) not in taken:
                taken.add(exposed.setdefault(name, candidate))
            salt += 1
    return {name: exposed[name] for name in names}


def cleaned(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def could_belong_to(server: str, exposed: str) -> bool:
    """Whether this server could have a tool of that name. It says whom to ask, never where a call goes."""
    prefix, (start, _, rest) = server_prefix(server), exposed.partition("_")
    return prefix == start or (prefix.startswith(start) and bool(re.search(f"_[0-9a-f]{{{_HASH_LENGTH}}}$", rest)))


def _shortened(prefix: str, tool: str, digest: str, max_length: int) -> str:
    room = max_length - len(digest) - 2
    prefix = prefix[: max(room - len(tool), room // 2)]  # a long server name must not crowd out the tool's
    return f"{prefix}_{tool[: room - len(prefix)]}_{digest}"
