"""The routes that start, finish and end episodes."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from toolscore.common.errors import UsageError
from toolscore.common.owners import agent_of
from toolscore.common.threads import in_turn
from toolscore.episodes.episode import Episode
from toolscore.episodes.errors import UnknownEpisode
from toolscore.gateway.identity import Identity
from toolscore.manifest.schema.section import Text
from toolscore.protocol import limits
from toolscore.protocol.messages import JsonObject
from toolscore.records.trajectories import NOT_STORED, WHOLE_CONVERSATION, Trajectories
from toolscore.tasks.definition import TaskDefinition
from toolscore.web.auth.access import AgentDependency
from toolscore.web.bodies import body_schema, parse_object, read_bytes, read_model
from toolscore.web.disconnects import cancel_on_disconnect
from toolscore.web.episode_addresses import EpisodeAddresses
from toolscore.web.forwarding import require_workspace_here
from toolscore.web.routes.trajectories import checked_conversation

MAX_ANSWER_CHARS = 1_000_000
_EXAMPLE = '{"task": "Write 42 to a.txt.", "checks": [{"type": "file_matches", "path": "a.txt", "pattern": "42"}]}'
_TASK_BODY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}


class FinishBody(BaseModel):
    """The body of a request to finish an episode."""

    model_config = ConfigDict(extra="forbid")

    answer: Annotated[Text, Field(max_length=MAX_ANSWER_CHARS)] | None = None
    messages: list[dict[str, Any]] | None = None
    tools: list[dict[str, Any]] | None = None  # those that were offered with the messages


def episode_routes(
    addresses: EpisodeAddresses, trajectories: Trajectories, calling_agent: AgentDependency
) -> APIRouter:
    routes, an_agent, episodes = APIRouter(prefix="/episodes"), Depends(calling_agent), addresses.episodes

    async def own_episode(id: str, agent: Annotated[str, an_agent], request: Request) -> Episode:
        owner = await episodes().owner_of(id)
        if agent_of(owner) != agent:
            raise UnknownEpisode
        await require_workspace_here(request, owner)
        return await episodes().get(id)

    @routes.post("", status_code=201, openapi_extra=_TASK_BODY)
    async def start_episode(
        agent: Annotated[str, an_agent],
        request: Request,
        name: Annotated[str | None, Query(description="The name of its workspace, and the label of its run.")] = None,
        keep: Annotated[bool, Query(description="Keep its workspace when it ends.")] = False,
    ) -> JsonObject:
        """The body is a task. If all places are taken, this waits for one."""
        body = await read_bytes(request, limits.REQUEST_BYTES)
        task = await in_turn(agent, _read_task, body)
        if task.starts_from:
            await require_workspace_here(request, Identity(agent, task.starts_from.workspace).checked().owner, body)
        starting = episodes().start(agent, task, name=name, keeps_workspace=keep)
        episode, notes = await cancel_on_disconnect(request, starting)
        url = _base_url(request) + addresses.path_of(episode.id)
        return {
            "id": episode.id,
            "workspace": episode.identity.workspace,
            "run": episode.record.run,
            "prompt": task.task,
            "url": url,
            "mcpUrl": f"{url}/mcp",
            "notes": [*task.notes, *notes],
        }

    @routes.post("/{id}/finish", openapi_extra=body_schema(FinishBody))
    async def finish_episode(episode: Annotated[Episode, Depends(own_episode)], request: Request) -> JsonObject:
        """Run its checks, and end it. If the checks cannot be run, the answer is 503, and you can try again."""
        body = await read_model(request, FinishBody, '{"answer": "42"}', limits.REQUEST_BYTES)
        notes = []
        if body.messages and not episode.is_being_checked:  # in which case `finish` refuses
            conversation = await checked_conversation(episode.identity.agent, body.messages, body.tools)
            if not await trajectories.put(episode.identity.agent, episode.record.run, WHOLE_CONVERSATION, conversation):
                notes.append(NOT_STORED)
            episode = await episodes().get(episode.id)  # it may have ended meanwhile
        outcome = await episodes().finish(episode, body.answer)
        return {**outcome, "notes": [*outcome["notes"], *notes]}

    @routes.post("/{id}/heartbeat")
    async def keep_episode_open(episode: Annotated[Episode, Depends(own_episode)]) -> JsonObject:
        """This counts as a call, so it keeps the episode from expiring while a slow model thinks."""
        episode.note_use()
        return {"idleTimeout": episodes().idle_timeout}

    @routes.delete("/{id}", status_code=204)
    async def end_episode(episode: Annotated[Episode, Depends(own_episode)]) -> None:
        """End it with no reward."""
        await episodes().end(episode)

    return routes


def _read_task(body: bytes) -> TaskDefinition:
    try:
        return TaskDefinition.parse(parse_object(body, _EXAMPLE), None)
    except ValueError as error:
        raise UsageError(f"The task is not valid: {error}.") from None


def _base_url(request: Request) -> str:
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else request.url.scheme
    return f"{scheme}://{request.url.netloc}{request.scope.get('root_path', '')}"
