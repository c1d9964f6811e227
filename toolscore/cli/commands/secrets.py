"""`secrets`."""

import getpass
import sys
from typing import Annotated

import typer

from toolscore.cli.options import AsJson, open_store
from toolscore.cli.output import print_json, print_table, say, when
from toolscore.common.encodings import decode_text
from toolscore.common.errors import UsageError

app = typer.Typer(help="Keep secrets, encrypted, for manifests to use as ${secret:NAME}.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The secret's name.")]


@app.command("set")
def set_secret(
    name: Name,
    value: Annotated[
        str | None,
        typer.Argument(help="Best left out, to be typed or piped: a shell remembers its commands."),
    ] = None,
) -> None:
    """Store a secret. Running servers that use it are restarted with the new value."""
    from toolscore.store.secrets import check_name

    check_name(name)
    if value is None and sys.stdin.isatty():
        value = getpass.getpass(f"Value of {name}: ")
    elif value is None:
        value = decode_text(sys.stdin.buffer.read()).text.removesuffix("\n").removesuffix("\r")
    if not value:
        raise UsageError(
            f"No value was given. Type it at the prompt, or pipe it: `... | toolscore secrets set {name}`."
        )
    with open_store() as store:
        store.secrets.set(name, value)
    say(f"Stored. Use it in a manifest as ${{secret:{name}}}.")


@app.command("list")
def list_secrets(as_json: AsJson = False) -> None:
    """List the secrets' names, never their values."""
    with open_store() as store:
        rows = [{"name": name, "updated": when(updated)} for name, updated in store.secrets.list().items()]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(("secret", "updated"), [(row["name"], row["updated"]) for row in rows])
    else:
        say("There are no secrets yet. Store one with `toolscore secrets set NAME`.")


@app.command()
def remove(name: Name) -> None:
    """Delete a secret."""
    with open_store() as store:
        store.secrets.remove(name)
    say(f'Removed the secret "{name}".')
