"""`agents`."""

import os
from typing import Annotated

import typer

from toolscore.cli.options import AsJson, open_store
from toolscore.cli.output import print_json, print_table, say, warn, when
from toolscore.common.errors import Failure
from toolscore.store.home import AGENT_KEY, DEFAULT_AGENT

app = typer.Typer(help="Manage the agents that may call the gateway.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The agent's name.")]


@app.command()
def add(name: Name) -> None:
    """Make an agent, and print its key. The key is not stored, so this is the only time."""
    with open_store() as store:
        key = store.agents.add(name)
    warn(f'Added the agent "{name}". Its key is shown only this once:')
    say(key)


@app.command("list")
def list_agents(as_json: AsJson = False) -> None:
    """List the agents."""
    with open_store() as store:
        known = [(each.name, each.created_at, each.revoked_at) for each in store.agents.list()]
    rows = [
        {
            "name": name,
            "state": "revoked" if revoked else "active",
            "created": when(created),
            "revoked": when(revoked),
        }
        for name, created, revoked in [(DEFAULT_AGENT, None, None), *known]
    ]
    if as_json:
        print_json(rows)
    else:
        print_table(("agent", "state", "created"), [(row["name"], row["state"], row["created"]) for row in rows])


@app.command()
def revoke(name: Name) -> None:
    """Stop an agent's key from working, on running gateways too. `default` gets a new key."""
    with open_store() as store:
        if name != DEFAULT_AGENT:
            store.agents.revoke(name)
            say(f'Revoked the key of "{name}".')
        elif os.environ.get(AGENT_KEY):
            raise Failure(f"The default agent's key comes from {AGENT_KEY}. Change that, and launch again.")
        else:
            store.home.replace_key(AGENT_KEY)
            say(f"Revoked the default agent's key. The new one is in {store.home.key_file(AGENT_KEY)}.")
