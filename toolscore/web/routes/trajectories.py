"""The routes by which an agent loop hands in what its model was sent and what it said."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request
from pydantic import BaseModel, ConfigDict, Field

from toolscore.chat.intake import chat_messages, chat_tools
from toolscore.common.errors import UsageError
from toolscore.common.threads import in_turn
from toolscore.gateway.identity import Identity
from toolscore.protocol import limits
from toolscore.protocol.messages import JsonObject
from toolscore.records.trajectories import NOT_STORED, WHOLE_CONVERSATION, Conversation, Trajectories
from toolscore.web.auth.access import AgentDependency
from toolscore.web.bodies import body_schema, read_model

_EXAMPLE = '{"messages": [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello."}]}'


class MessagesBody(BaseModel):
    """The body of a request that hands in messages."""

    model_config = ConfigDict(extra="forbid")

    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
    tools: list[dict[str, Any]] | None = None
    role: Annotated[str, Field(max_length=100)] | None = None


async def checked_conversation(
    agent: str, messages: list[JsonObject], tools: list[JsonObject] | None, role: str | None = None
) -> Conversation:
    def check() -> Conversation:
        return Conversation(chat_messages(messages), None if tools is None else chat_tools(tools), role=role)

    return await in_turn(agent, check)


def trajectory_routes(trajectories: Trajectories, calling_agent: AgentDependency) -> APIRouter:
    routes, an_agent = APIRouter(prefix="/runs"), Depends(calling_agent)

    async def put(agent: str, label: str, number: int, request: Request) -> JsonObject:
        Identity(agent, run=label).checked()
        body = await read_model(request, MessagesBody, _EXAMPLE, limits.REQUEST_BYTES)
        conversation = await checked_conversation(agent, body.messages, body.tools, body.role)
        if number != WHOLE_CONVERSATION and [each["role"] for each in conversation.messages[-1:]] != ["assistant"]:
            raise UsageError("The last message of a turn must be the model's reply, whose role is assistant.")
        is_stored = await trajectories.put(agent, label, number, conversation)
        return {"stored": is_stored, "notes": [] if is_stored else [NOT_STORED]}

    @routes.put("/{label}/messages", openapi_extra=body_schema(MessagesBody))
    async def put_messages(agent: Annotated[str, an_agent], label: str, request: Request) -> JsonObject:
        """Store the run's whole conversation, in place of any messages and turns that it has."""
        return await put(agent, label, WHOLE_CONVERSATION, request)

    @routes.put("/{label}/turns/{number}", openapi_extra=body_schema(MessagesBody))
    async def put_turn(
        agent: Annotated[str, an_agent], label: str, number: Annotated[int, Path(ge=1, le=10**6)], request: Request
    ) -> JsonObject:
        """Store one turn of the run's model: the messages of its request, and then its reply."""
        return await put(agent, label, number, request)

    return routes
