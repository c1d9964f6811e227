"""Having the model write one candidate task from a lead."""

import hashlib
import json
from functools import partial

from pydantic import ValidationError

from toolscore.protocol.messages import JsonObject
from toolscore.tasks import prompts
from toolscore.tasks.checks import plain
from toolscore.tasks.conversation import Conclusion, Conversation
from toolscore.tasks.evaluating import Bench
from toolscore.tasks.fitting import head_and_tail
from toolscore.tasks.pool import Problem, explain
from toolscore.tasks.strategies import AUTHOR, DECLINED, MALFORMED, Lead, Rejected
from toolscore.tasks.toolbox import Toolbox, text_of

LARGEST_FILE = 2**20
LONGEST_RESULT = 2000  # as the author is shown it
_CHECKS = (
    'Each is {"type": "file_exists", "path"}, {"type": "file_matches", "path", "pattern"}, '
    '{"type": "json_schema", "path", "schema"} or {"type": "command", "command"}.'
)
_ENDINGS = [
    prompts.definition(
        "propose",
        "Give the new task.",
        "task",
        task=prompts.TEXT,
        answer={"type": "string", "description": "A few words or a number, exactly as a tool gave it. Or give checks."},
        checks={"type": "array", "items": {"type": "object"}, "description": _CHECKS},
        files={
            "type": "array",
            "items": prompts.TEXT,
            "maxItems": 20,
            "description": "Paths of its inputs, in the run's workspace.",
        },
        replaced={"type": "string", "description": "Only if asked for: the words taken out of the question."},
    ),
    prompts.definition("decline", "Say that no good task can be had.", reason={"type": "string"}),
]


async def draft_problem(bench: Bench, lead: Lead) -> Problem:
    files = {path: content for parent in lead.parents for path, content in parent.files.items()}
    workspace, material = await _material(bench.toolbox, lead)
    draft = await _consult(bench, lead, material, files)
    for path in draft.get("files", ()) if lead.run else ():
        path = path.removeprefix("/workspace/")
        is_inside = not path.startswith("/") and ".." not in path.split("/")
        content = await bench.toolbox.download(workspace, path) if is_inside else None
        if content is None or len(content) > LARGEST_FILE:
            raise Rejected(MALFORMED, f"the run's workspace has no file {path} of up to 1 MB")
        files[path] = content
    labels = {
        "id": f"{lead.strategy.name}-{hashlib.sha256((lead.key + plain(draft['task'])).encode()).hexdigest()[:8]}",
        "origin": lead.origin,
        "strategy": lead.strategy.name,
        "depth": max((depth_of(each) + 1 for each in lead.parents), default=0),
        "labels": "model-labelled",
        "model": bench.model_for(None).profile.model,
    }
    try:
        return Problem.model_validate(
            {**labels, "task": draft["task"], "files": files, "checks": lead.strategy.checks(lead, draft)}
        )
    except ValidationError as error:
        raise Rejected(MALFORMED, explain(error)) from None


def depth_of(problem: Problem) -> int:
    return depth if isinstance(depth := getattr(problem, "depth", 0), int) else 0


async def _material(toolbox: Toolbox, lead: Lead) -> tuple[str | None, str]:
    """The run's workspace, and what the author is shown."""
    if lead.run is None:
        shown = [
            {"task": each.task, "files": list(each.files), "checks": each.as_json()["checks"]} for each in lead.parents
        ]
        return None, "\n".join(json.dumps(each, ensure_ascii=False) for each in shown)
    calls = [each for each in await toolbox.calls_of(lead.run["label"]) if each["outcome"] == "ok" and "result" in each]
    if not calls:
        raise Rejected(DECLINED, "the run has no successful call whose result was kept")
    lead.results += (results := [text_of(each["result"]) for each in calls])
    workspace, about = calls[-1]["workspace"], lead.run["metadata"]
    shortened = partial(head_and_tail, length=LONGEST_RESULT)
    lines = [f"Its {name}: {about[name]}" for name in ("prompt", "answer") if name in about]
    lines += [
        f"{each['tool']}({shortened(json.dumps(each['arguments']))}) gave: {shortened(result)}"
        for each, result in zip(calls, results, strict=True)
    ]
    files = ", ".join(list(await toolbox.files(workspace))[:100])
    return workspace, "\n".join([*lines, f"Files in its workspace: {files or 'none'}"])


async def _consult(bench: Bench, lead: Lead, material: str, files: dict[str, bytes]) -> JsonObject:
    strategy, said = lead.strategy, Conclusion(None, {})
    async with bench.fresh_agent(f"Write a task: {lead.key}", files if strategy.explores else {}) as agent:
        brief = f"{strategy.prompt}\n\n{head_and_tail(material, agent.model.profile.context_tokens * 2)}"

        async def write() -> Conclusion:
            nonlocal said
            author = Conversation(agent.journal, agent.model, "author", AUTHOR, brief, _ENDINGS)
            if strategy.explores:
                await author.equip(" ".join(each.task for each in lead.parents))
            said = await author.hold()
            return Conclusion(None, {"answer": json.dumps(said.arguments, ensure_ascii=False)})

        last = await agent.work(write)
    if said.tool != "propose":
        raise Rejected(
            DECLINED if said.tool else MALFORMED, said.arguments.get("reason", "") if said.tool else last.output
        )
    lead.results += [each.output for each in agent.journal.steps if each.kind == "call" and not each.has_failed]
    return said.arguments
