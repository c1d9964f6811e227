"""`toolscore agents` and its subcommands."""

import os
from typing import Annotated

import typer

from toolscore.cli.audit_entries import audited
from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import agent_route, open_stored_data, state_of
from toolscore.cli.options import AsJson
from toolscore.cli.output import say, warn
from toolscore.cli.tables import print_key_holders
from toolscore.client.address import remote_url
from toolscore.common import shell_words
from toolscore.common.errors import Failure
from toolscore.store.home import AGENT_KEY, DEFAULT_AGENT, Home

app = typer.Typer(help="Manage the agents that may call the gateway.", no_args_is_help=True)
AgentName = Annotated[str, typer.Argument(help="This is the agent's name.")]


@app.command()
@in_event_loop
async def add(name: AgentName) -> None:
    """Add an agent, and print its key. The key is not stored, so it cannot be shown again."""
    async with open_stored_data() as gateway:
        was_revoked = await state_of(gateway, "agents", name) == "revoked"
        added = await gateway.admin.post("agents", {"name": name})
    if was_revoked:
        warn(f'"{name}" was revoked earlier. The new key opens its old files and runs, so keep it for that person.')
    warn(f'Added the agent "{name}". Its key is shown only this once:')
    say(added["key"])


@app.command("list")
@in_event_loop
async def list_agents(as_json: AsJson = False) -> None:
    """List the agents."""
    async with open_stored_data() as gateway:
        agents = await gateway.admin.get("agents")
    print_key_holders("agent", agents, as_json=as_json)


@app.command()
@in_event_loop
async def revoke(name: AgentName) -> None:
    """Stop an agent's key from working, even on gateways that are running. The agent `default` gets a new key."""
    if name == DEFAULT_AGENT and not remote_url():  # a gateway elsewhere refuses this, and says why
        _replace_default_key(Home.locate())
        return
    async with open_stored_data() as gateway:
        await gateway.admin.delete(agent_route(name))
        is_admin = await state_of(gateway, "admins", name) == "active"
    say(f'Revoked the key of "{name}". Its files and runs are kept, and go to whoever is added under that name again.')
    if is_admin:
        warn(
            f'The administrator "{name}" remains, and can add this agent again. '
            f"To end their token too, run `toolscore admins revoke {shell_words.quote(name)}`."
        )


def _replace_default_key(home: Home) -> None:
    """The default agent's key is a file in the home, and is not in the store."""
    if os.environ.get(AGENT_KEY):
        raise Failure(f"The default agent's key comes from {AGENT_KEY}. Change that, and launch again.")
    with audited(home, "agent.revoke", DEFAULT_AGENT):
        home.replace_key(AGENT_KEY)
    say(f"Revoked the default agent's key. The new one is in {home.key_file(AGENT_KEY)}.")
