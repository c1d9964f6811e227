"""`doctor`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import typer

from toolscore.cli.event_loop import run
from toolscore.cli.options import AsJson, Manifests, refuse_if_remote, sources_of
from toolscore.cli.output import hide_server_notices, print_json, say
from toolscore.common.errors import UsageError
from toolscore.common.ranking import model_files
from toolscore.common.text import count
from toolscore.store.home import Home

if TYPE_CHECKING:
    from toolscore.app.survey import Survey

OK, WARNING, ERROR = "ok", "warning", "error"


@dataclass(frozen=True)
class Finding:
    level: str
    subject: str
    text: str
    fix: str | None = None  # where the text does not already say


def doctor(manifests: Manifests = None, as_json: AsJson = False) -> None:
    """Check the manifest, the servers and their tools. Each server is started."""
    from toolscore.app.survey import survey
    from toolscore.cli.gateways import mention_other_gateways
    from toolscore.client.discovery import running_gateways
    from toolscore.manifest.loader import load
    from toolscore.manifest.lockfile import differences
    from toolscore.store.store import Store
    from toolscore.upstream.kinds import SERVER_SCHEMA

    refuse_if_remote()
    hide_server_notices()
    home = Home.locate()
    sources = sources_of(manifests, home)
    if not manifests:
        mention_other_gateways(sources, running_gateways(home))
    with Store(home) as store:
        manifest = load(sources, SERVER_SCHEMA, home.path, store.secrets.get)
        is_set_up = not any(problem.key[:1] == ("sandbox",) for problem in manifest.problems)
        found = run(survey(sources, store, manifest, with_sandbox=is_set_up))  # even if some servers have mistakes
    mistakes = [str(problem) for problem in manifest.problems]
    try:
        locked = manifest.read_lock(sources.lock_path)
    except UsageError as error:
        locked, mistakes = {}, [*mistakes, str(error)]
    findings = [Finding(ERROR, "manifest", text) for text in mistakes] or [Finding(OK, "manifest", str(sources))]
    findings += [Finding(WARNING, "manifest", str(note)) for note in manifest.notes]
    findings += [*_about_servers(found), *_about_sandbox(found), *_about_tools(found)]
    if manifest.builtins & {"files", "search", "memory"} and model_files.missing_files(model_files.model_folder()):
        text = "the embedding model is not installed, so searches rank by words alone"
        findings.append(Finding(WARNING, "model", text, "Run `toolscore setup`"))
    if locked and (
        changes := differences({name: locked[name] for name in found.definitions if name in locked}, found.definitions)
    ):
        findings.append(Finding(WARNING, "lock", f"is out of date ({'; '.join(changes[:3])})", "Run `toolscore sync`"))
    errors = sum(each.level == ERROR for each in findings)
    if as_json:
        print_json([asdict(each) for each in findings])
    else:
        for each in findings:
            text = f"{each.subject}: {each.text}"
            if each.fix:
                text += f"{'' if text.endswith(('.', '?')) else '.'}\nFix: {each.fix}."
            say(f"{each.level:<8} " + text.replace("\n", "\n" + " " * 9))
        say(f"\n{count(errors, 'error')}, {count(sum(each.level == WARNING for each in findings), 'warning')}.")
    if errors:
        raise typer.Exit(UsageError.exit_status if mistakes else 1)


def _about_servers(found: "Survey") -> Iterator[Finding]:
    for each in found.statuses:
        name = each["name"]
        if each["error"]:
            has_remedy = each["state"] in ("failed", "needs login")
            fix = None if has_remedy else f"Check its entry, and what `toolscore logs {name}` shows"
            yield Finding(ERROR, name, each["error"].rstrip(".") if fix else each["error"], fix)
        else:
            yield Finding(OK, name, f"starts, and offers {count(each['tools'] or 0, 'tool')}")
        server_catalog = found.catalogs[name]
        redact = server_catalog.server.entry.redact
        yield from (Finding(ERROR, name, redact(problem)) for problem in server_catalog.server.listing.problems)
        yield from (Finding(WARNING, name, warning) for warning in server_catalog.mismatches)


def _about_sandbox(found: "Survey") -> Iterator[Finding]:
    if trial := found.sandbox:
        yield Finding(OK if trial.is_safe else WARNING if trial.works else ERROR, "sandbox", trial.text)
        yield from (Finding(WARNING, "sandbox", text) for text in trial.warnings)


def _about_tools(found: "Survey") -> Iterator[Finding]:
    from toolscore.registry.portability import MAX_TOOLS, portability_issues

    tools = [tool for server_catalog in found.catalogs.values() for tool in server_catalog.tools.values()]
    for tool in tools:
        for each in portability_issues(tool):
            yield Finding(
                ERROR if each.is_serious else WARNING, tool.name, tool.server.entry.redact(each.text), each.fix
            )
    if (total := sum(not tool.withheld for tool in tools)) > MAX_TOOLS:
        text = f"there are {total:,}, and OpenAI's API takes {MAX_TOOLS} in one request"
        yield Finding(WARNING, "tools", text, 'Connect clients to /mcp/<server>, or narrow servers with "onlyTools"')
