"""Questions for the person at the terminal."""

import getpass

import typer

from toolscore.common.text import printable


def confirm(question: str, *, default: bool = True) -> bool:
    return typer.confirm(printable(question), default=default, err=True)


def ask_secret(name: str, description: str, *, is_required: bool) -> str:
    """What is typed is not shown."""
    note = description if is_required else f"{description or ''} Optional.".strip()
    prompt = f"{name} ({note}): " if note else f"{name}: "
    return getpass.getpass(printable(prompt)).strip()
