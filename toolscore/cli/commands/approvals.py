"""`approvals`."""

import sys
import time
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from toolscore.cli.elsewhere import manage_remotely, remote_url
from toolscore.cli.options import AsJson, Ignored, open_store, pairs
from toolscore.cli.output import indented, print_json, say
from toolscore.cli.prompts import ask_secret
from toolscore.common.text import visible
from toolscore.protocol.messages import JsonObject

if TYPE_CHECKING:
    from toolscore.store.approvals import Decision


_DECISIONS: dict[str, "Decision"] = {"approve": "approved", "deny": "denied", "answer": "answered"}

app = typer.Typer(help="Decide on the calls and questions that wait for a person.", no_args_is_help=True)
Id = Annotated[str, typer.Argument(metavar="ID", help="As `toolscore approvals list` shows it.")]


@app.command("list")
def list_requests(
    everything: Annotated[bool, typer.Option("--all", help="Also the last day's decided and expired ones.")] = False,
    as_json: AsJson = False,
    _: Ignored = None,
) -> None:
    """List what is pending, with each call's exact arguments."""
    requests = _listed(everything=everything)
    if as_json:
        print_json(requests)
    else:
        say("\n\n".join(map(_described, requests)) or "Nothing is waiting.")


@app.command()
def approve(
    request: Id,
    answer: Annotated[str | None, typer.Argument(hidden=True)] = None,
    secret: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="For an install. A terminal asks for those left out.")
    ] = None,
    _: Ignored = None,
) -> None:
    """Let a call through, once."""
    secrets = pairs(secret, "=", "NAME=VALUE")
    if sys.stdin.isatty():
        waiting = next((each for each in _listed() if each["id"] == request and each["kind"] == "install"), None)
        for name, about in waiting["arguments"].get("secrets", {}).items() if waiting else ():
            if name not in secrets:
                secrets[name] = ask_secret(name, about["description"], is_required=about["required"])
    _decide(request, "approve" if answer is None else "answer", answer, secrets)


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
    request: Id,
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="The answer, or one of the choices.")],
    _: Ignored = None,
) -> None:
    """Answer a question."""
    _decide(request, "answer", " ".join(words))


def _listed(*, everything: bool = False) -> list[JsonObject]:
    if remote_url():
        return list(manage_remotely(f"approvals?all={everything}"))
    with open_store() as store:
        return store.approvals.list_all(everything=everything)


def _decide(request: str, verb: str, reply: str | None, secrets: dict[str, str] | None = None) -> None:
    if remote_url():
        body = {"answer" if verb == "answer" else "reason": reply, "secrets": secrets}
        decided = manage_remotely(f"approvals/{quote(request, safe='')}/{verb}", "POST", body)
    else:
        with open_store() as store:
            decided = store.approvals.decide(request, _DECISIONS[verb], reply, secrets or {})
    say(f"{decided['state'].capitalize()}: {decided['agent']}'s {decided['tool']}.")


def _described(request: JsonObject) -> str:
    """Indented and escaped, so that an agent's text cannot pose as another request."""
    state = f"{request['expires'] - time.time():.0f} s left" if request["state"] == "pending" else request["state"]
    state += " in its own client" * request["inClient"]
    arguments, who = (
        request["arguments"],
        f"{request['id']}  {request['agent']}, in the workspace {request['workspace']},",
    )
    if request["kind"] != "question":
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
