"""`additions`."""

import json
from typing import Annotated, Any
from urllib.parse import quote

import typer

from toolscore.cli.elsewhere import manage_remotely, remote_url
from toolscore.cli.options import AsJson, Ignored, open_store
from toolscore.cli.output import print_json, print_table, say
from toolscore.common.text import count, visible

app = typer.Typer(
    help="Review, share and remove the servers that agents have created or installed.", no_args_is_help=True
)
Name = Annotated[str, typer.Argument(metavar="NAME[@AGENT]", help="As `toolscore additions list` shows it.")]


@app.command("list")
def list_additions(as_json: AsJson = False, _: Ignored = None) -> None:
    """List the servers that agents have created or installed."""
    if remote_url():
        rows = manage_remotely("additions")
    else:
        from toolscore.store.additions import describe

        with open_store() as store:
            rows = [*map(describe, store.additions.list_all())]
    if as_json:
        print_json(rows)
    elif rows:
        cells = [(row["name"], _origin(row), "yes" if row["shared"] else "no", ", ".join(row["tools"])) for row in rows]
        print_table(("server", "from", "shared", "tools"), cells)
    else:
        say("No agent has created or installed a server.")


@app.command()
def show(name: Name, as_json: AsJson = False, _: Ignored = None) -> None:
    """Print an added server's source, or what it runs."""
    if remote_url():
        about = manage_remotely(_route(name))
    else:
        from toolscore.store.additions import describe

        with open_store() as store:
            about = describe(store.additions.get(name), whole=True)
    if as_json:
        print_json(about)
    else:
        text = about["source"] or json.dumps(about["entry"], indent=2)
        say(f"# {about['name']}, {_origin(about)}, digest {about['digest']}\n{visible(text.expandtabs())}")


@app.command()
def share(
    name: Name,
    digest: Annotated[str | None, typer.Option(help="Only if it is still the one that `show` printed.")] = None,
    _: Ignored = None,
) -> None:
    """Offer an added server to other agents too, until its owner replaces it."""
    about = _set_shared(name, True, digest)
    pattern, tools = f"{about['name'].partition('@')[0]}_*", count(len(about["tools"]), "tool")
    say(f'Shared {about["name"]}, with {tools}. An agent with an "allow" list needs "{pattern}" in it.')


@app.command()
def unshare(name: Name, _: Ignored = None) -> None:
    """Make an added server its owner's alone again."""
    say(f"{_set_shared(name, False)['name']} is no longer shared.")


@app.command()
def remove(name: Name, _: Ignored = None) -> None:
    """Delete an added server, with its secrets and files."""
    if remote_url():
        name = manage_remotely(_route(name), "DELETE")["name"]
    else:
        from toolscore.upstream.agent_servers.service import remove_orphaned_folders

        with open_store() as store:
            store.additions.remove(found := store.additions.get(name))
            remove_orphaned_folders(store)
        name = found.name
    say(f"Removed {name}.")


def _set_shared(name: str, wanted: bool, digest: str | None = None) -> Any:
    if remote_url():
        return manage_remotely(f"{_route(name)}/{'share' if wanted else 'unshare'}", "POST", {"digest": digest})
    from toolscore.store.additions import describe

    with open_store() as store:
        return describe(store.additions.share(name, wanted, digest))


def _route(name: str) -> str:
    return f"additions/{quote(name, safe='')}"


def _origin(about: dict[str, Any]) -> str:
    return f"{about['origin']} {about['version']}" if about["origin"] else "created"
