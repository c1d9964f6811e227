"""Who did something, as the audit log names them."""

import os
import sys
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

ActorKind: TypeAlias = Literal["admin", "token", "agent", "user", "file", "unknown"]

_DESCRIPTIONS = {
    "admin": "{} (admin)",
    "token": "the admin token",
    "agent": "{} (agent)",
    "user": "{} (local command)",
    "file": "{} (the file's owner)",
    "unknown": "unknown",
}


class Actor(NamedTuple):
    """Who did something. The kind says how that is known, so equal names of different kinds are never confused."""

    kind: ActorKind
    name: str = ""

    @classmethod
    def admin(cls, name: str) -> "Actor":
        """A named administrator."""
        return cls("admin", name)

    @classmethod
    def agent(cls, name: str) -> "Actor":
        """An agent, or the person who holds its key or has signed in as it."""
        return cls("agent", name)

    @classmethod
    def local_user(cls) -> "Actor":
        """The operating system's user who runs this command."""
        if sys.platform == "win32":
            return cls("user", os.getlogin())
        return cls("user", _user_name(os.getuid()))

    @classmethod
    def file_owner(cls, path: Path) -> "Actor":
        """All that a file tells about who edited it. Anyone else who may write to it could have."""
        try:
            return UNKNOWN if sys.platform == "win32" else cls("file", _user_name(path.stat().st_uid))
        except OSError:
            return UNKNOWN

    def describe(self) -> dict[str, str]:
        return {"kind": self.kind, "name": self.name, "description": str(self)}

    def __str__(self) -> str:
        return _DESCRIPTIONS[self.kind].format(self.name)


HOME_TOKEN = Actor("token")  # whoever holds the home's admin token
UNKNOWN = Actor("unknown")


def _user_name(uid: int) -> str:
    """From the system's list of users, and not from $USER, which anyone can set."""
    if sys.platform == "win32":
        raise NotImplementedError
    import pwd

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # as in many containers
        return f"uid {uid}"
