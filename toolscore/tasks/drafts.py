"""Having the model write one candidate task from a lead."""

import hashlib
import json
from functools import partial

from pydantic import ValidationError

from toolscore.protocol.messages import JsonObject
from toolscore.tasks import prompts
from toolscore.tasks.checks import normalized
from toolscore.tasks.context_window import head_and_tail
from toolscore.tasks.conversation import Conclusion, Conversation
from toolscore.tasks.evaluation import Evaluator
from toolscore.tasks.pool import CheckedTask, explain
from toolscore.tasks.strategies import AUTHOR, DECLINED, MALFORMED, CandidateRejected, Source
from toolscore.tasks.toolbox import Toolbox, text_of

MAX_FILE_BYTES = 2**20
MAX_RESULT_LENGTH = 2000  # as the author is shown it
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


async def draft_task(evaluator: Evaluator, source: Source) -> CheckedTask:
    files = {path: content for parent in source.parents for path, content in parent.files.items()}
    workspace, material = await _material(evaluator.toolbox, source)
    draft = await _consult(evaluator, source, material, files)
    for path in draft.get("files", ()) if source.run else ():
        path = path.removeprefix("/workspace/")
        is_inside = not path.startswith("/") and ".." not in path.split("/")
        content = await evaluator.toolbox.download(workspace, path) if is_inside else None
        if content is None or len(content) > MAX_FILE_BYTES:
            raise CandidateRejected(MALFORMED, f"the run's workspace has no file {path} of up to 1 MB")
        files[path] = content
    digest = hashlib.sha256((source.key + normalized(draft["task"])).encode()).hexdigest()
    labels = {
        "id": f"{source.strategy.name}-{digest[:8]}",
        "origin": source.origin,
        "strategy": source.strategy.name,
        "depth": max((depth_of(each) + 1 for each in source.parents), default=0),
        "labels": "model-labelled",
        "model": evaluator.model_for(None).profile.model,
    }
    try:
        return CheckedTask.model_validate(
            {**labels, "task": draft["task"], "files": files, "checks": source.strategy.checks(source, draft)}
        )
    except ValidationError as error:
        raise CandidateRejected(MALFORMED, explain(error)) from None


def depth_of(problem: CheckedTask) -> int:
    return depth if isinstance(depth := getattr(problem, "depth", 0), int) else 0


async def _material(toolbox: Toolbox, source: Source) -> tuple[str | None, str]:
    """The run's workspace, and what the author is shown."""
    if source.run is None:
        shown = [
            {"task": each.task, "files": list(each.files), "checks": each.as_json()["checks"]}
            for each in source.parents
        ]
        return None, "\n".join(json.dumps(each, ensure_ascii=False) for each in shown)
    calls = [
        each for each in await toolbox.calls_of(source.run["label"]) if each["outcome"] == "ok" and "result" in each
    ]
    if not calls:
        raise CandidateRejected(DECLINED, "the run has no successful call whose result was kept")
    source.results += (results := [text_of(each["result"]) for each in calls])
    workspace, about = calls[-1]["workspace"], source.run["metadata"]
    shortened = partial(head_and_tail, length=MAX_RESULT_LENGTH)
    lines = [f"Its {name}: {about[name]}" for name in ("prompt", "answer") if name in about]
    lines += [
        f"{each['tool']}({shortened(json.dumps(each['arguments']))}) gave: {shortened(result)}"
        for each, result in zip(calls, results, strict=True)
    ]
    files = ", ".join(list(await toolbox.files(workspace))[:100])
    return workspace, "\n".join([*lines, f"Files in its workspace: {files or 'none'}"])


async def _consult(evaluator: Evaluator, source: Source, material: str, files: dict[str, bytes]) -> JsonObject:
    strategy, said = source.strategy, Conclusion(None, {})
    async with evaluator.fresh_agent(f"Write a task: {source.key}", files if strategy.explores else {}) as agent:
        brief = f"{strategy.prompt}\n\n{head_and_tail(material, agent.model.profile.context_tokens * 2)}"

        async def write() -> Conclusion:
            nonlocal said
            author = Conversation(agent.journal, agent.model, "author", AUTHOR, brief, _ENDINGS)
            if strategy.explores:
                await author.load_tools(" ".join(each.task for each in source.parents))
            said = await author.run()
            return Conclusion(None, {"answer": json.dumps(said.arguments, ensure_ascii=False)})

        last = await agent.run(write)
    if said.tool != "propose":
        raise CandidateRejected(
            DECLINED if said.tool else MALFORMED, said.arguments.get("reason", "") if said.tool else last.output
        )
    source.results += [each.output for each in agent.journal.steps if each.kind == "call" and not each.has_failed]
    return said.arguments
