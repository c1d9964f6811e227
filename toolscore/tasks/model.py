"""One turn of a chat model behind an OpenAI-compatible endpoint."""

import json
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from toolscore.common.addresses import is_loopback
from toolscore.common.errors import Failure, Outage
from toolscore.common.text import shorten
from toolscore.manifest.schema.tasks import TaskProfile
from toolscore.protocol.messages import JsonObject
from toolscore.tasks.context_window import estimate_tokens, fit_messages

RETRIES = 4  # the library's, which honour Retry-After
ANSWER_SECONDS = 600
_TOO_LONG = ("context length", "context_length", "context size", "context window", "too long")


class Turn(NamedTuple):
    text: str
    calls: list[JsonObject]  # as on the wire
    tokens: int
    model: str
    fallback_reason: str = ""  # why it was the fallback


class ChatModel:
    def __init__(self, profile: TaskProfile) -> None:
        """This blocks."""
        try:
            import openai
        except ImportError:
            raise Failure("Tasks need the tasks extra. In ToolScore's folder: pip install '.[tasks]'") from None
        self.profile = profile
        is_local = is_loopback(urlsplit(profile.base_url or "").hostname or "")  # a proxy's loopback is not ours
        self._client = openai.AsyncOpenAI(
            base_url=profile.base_url,
            api_key=profile.api_key or "none",
            max_retries=RETRIES,
            timeout=openai.Timeout(ANSWER_SECONDS, connect=10),
            http_client=openai.DefaultAsyncHttpxClient(trust_env=not is_local),
        )

    async def turn(self, messages: list[JsonObject], tools: list[JsonObject]) -> Turn:
        import openai

        reasons: list[str] = []
        for model in filter(None, (self.profile.model, self.profile.fallback_model)):
            room = self.profile.context_tokens
            for is_last in (False, False, True):
                try:
                    turn = await self._ask(model, fit_messages(messages, room - estimate_tokens(tools)), tools)
                    return turn._replace(fallback_reason="; ".join(reasons))
                except (openai.OpenAIError, ValueError) as error:
                    if is_last or not any(sign in str(error).lower() for sign in _TOO_LONG):
                        said = str(error).replace(self.profile.api_key or "\0", "[secret]")
                        reasons.append(f"{model}: {shorten(said, 300).rstrip('.')}")
                        break
                    room = min(room, estimate_tokens([messages, tools])) // 2
        place = urlsplit(str(self._client.base_url)).netloc.rpartition("@")[2]
        raise Outage(f"The model at {place} gave no answer ({'; '.join(reasons)}). Check its address, name and key.")

    async def aclose(self) -> None:
        await self._client.close()

    async def _ask(self, model: str, messages: list[JsonObject], tools: list[JsonObject]) -> Turn:
        functions = [
            {"name": each["name"], "description": each["description"][:1024], "parameters": each["inputSchema"]}
            for each in tools
        ]
        request: dict[str, Any] = {"model": model, "messages": messages, "extra_body": self.profile.parameters}
        request |= {"tools": [{"type": "function", "function": each} for each in functions]} if tools else {}
        # Raw, since compatible servers bend the format, and some add fields that they want back.
        response = await self._client.chat.completions.with_raw_response.create(**request)
        try:
            said = json.loads(response.content)
            message = said["choices"][0]["message"]
            text = message.get("content") or message.get("refusal") or ""
            text = text if isinstance(text, str) else "".join(each.get("text", "") for each in text)
            calls = [_regular(each) for each in message.get("tool_calls") or ()]
            tokens = int((said.get("usage") or {}).get("total_tokens") or estimate_tokens([messages, tools, message]))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ValueError(f"its answer is no chat completion: {response.content[:200]!r}") from None
        return Turn(text, calls, tokens, model)


def _regular(call: JsonObject) -> JsonObject:
    function = call.get("function") or {}
    arguments = given if isinstance(given := function.get("arguments") or "{}", str) else json.dumps(given)
    extra = {key: value for key, value in call.items() if key != "index"}
    return {
        **extra,
        "type": "function",
        "function": {"name": str(function.get("name") or "unnamed"), "arguments": arguments},
    }
