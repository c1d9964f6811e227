"""`approvals`."""

import time
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from toolscore.cli.options import AsJson, open_store, remote_url, run
from toolscore.cli.output import indented, print_json, say
from toolscore.kit.text import visible

if TYPE_CHECKING:
    from toolscore.store.approvals import Decision

JsonObject = dict[str, Any]

_DECISIONS: dict[str, "Decision"] = {"approve": "approved", "deny": "denied", "answer": "answered"}

app = typer.Typer(help="Decide on the calls and questions that wait for a person.", no_args_is_help=True)
Id = Annotated[str, typer.Argument(metavar="ID", help="As `toolscore approvals list` shows it.")]
# Requests belong to the home, whichever manifest's gateway made them.
Ignored = Annotated[list[str] | None, typer.Option("-c", "--config", hidden=True)]


@app.command("list")
def list_requests(
    everything: Annotated[bool, typer.Option("--all", help="Also the last day's decided and expired ones.")] = False,
    as_json: AsJson = False,
    _: Ignored = None,
) -> None:
    """List what is pending, with each call's exact arguments."""
    if remote_url():
        requests = run(_remotely(f"approvals?all={everything}"))
    else:
        with open_store() as store:
            requests = store.approvals.listed(everything=everything)
    if as_json:
        print_json(requests)
    else:
        say("\n\n".join(map(_described, requests)) or "Nothing is waiting.")


@app.command()
def approve(
    request: Id,
    answer: Annotated[str | None, typer.Argument(hidden=True)] = None,
    _: Ignored = None,
) -> None:
    """Let a call through, once."""
    _decide(request, "approve" if answer is None else "answer", answer)


@app.command()
def deny(
    request: Id,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="For the agent to read.")] = None,
    _: Ignored = None,
) -> None:
    """Refuse a call, or decline a question."""
    _decide(request, "deny", reason)


@app.command("answer")
def answer_question(
    request: Id, words: Annotated[list[str], typer.Argument(metavar="TEXT")], _: Ignored = None
) -> None:
    """Answer a question."""
    _decide(request, "answer", " ".join(words))


def _decide(request: str, verb: str, reply: str | None) -> None:
    if remote_url():
        body = {"answer" if verb == "answer" else "reason": reply}
        decided = run(_remotely(f"approvals/{quote(request, safe='')}/{verb}", body))
    else:
        with open_store() as store:
            decided = store.approvals.decide(request, _DECISIONS[verb], reply)
    say(f"{decided['state'].capitalize()}: {decided['agent']}'s {decided['tool']}.")


async def _remotely(route: str, body: JsonObject | None = None) -> Any:
    from toolscore.cli.address import configured_address
    from toolscore.cli.remote import open_remote
    from toolscore.store.home import Home

    address = configured_address(Home.locate())
    assert address
    async with open_remote(address) as gateway:
        return await gateway.manage(route, "GET" if body is None else "POST", body)


def _described(request: JsonObject) -> str:
    """Indented and escaped, so that an agent's text cannot pose as another request."""
    state = f"{request['expires'] - time.time():.0f} s left" if request["state"] == "pending" else request["state"]
    arguments, who = (
        request["arguments"],
        f"{request['id']}  {request['agent']}, in the workspace {request['workspace']},",
    )
    if request["kind"] == "approval":
        lines = [
            f"{who} wants to call {request['tool']} ({state})",
            request["shown"],
        ]
    else:
        lines = [
            f"{who} asks ({state})",
            arguments["question"],
            *(f"- {each}" for each in arguments.get("choices", ())),
        ]
    return indented(visible("\n".join(lines)))
