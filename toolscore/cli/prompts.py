"""Questions for the person at the terminal."""

import getpass

import typer

from toolscore.common.text import printable


def agreed(question: str, *, default: bool = True) -> bool:
    return typer.confirm(printable(question), default=default, err=True)


def ask_secret(name: str, description: str, *, is_required: bool) -> str:
    about = " ".join(filter(None, [description, "" if is_required else "Optional."]))
    return getpass.getpass(printable(f"{name} ({about}): " if about else f"{name}: ")).strip()
