"""Redacting all that a server sends during one request: its result or error, its notifications and its questions."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from toolscore.gateway.redaction.redactor import CannotRedact, DataRedactor
from toolscore.manifest.schema.redaction import RedactionRule
from toolscore.protocol.calls import Caller, ForwardingCaller, Request
from toolscore.protocol.messages import JsonObject, Result, RpcError
from toolscore.upstream.server import Server


def redactor_of(server: Server) -> DataRedactor | None:
    rules = server.entry.settings.redact
    return _redactor(tuple(rules)) if rules else None


@lru_cache(256)
def _redactor(rules: tuple[RedactionRule, ...]) -> DataRedactor:
    return DataRedactor(rules)


async def send_redacted(
    redactor: DataRedactor, request: Request, send: Callable[[Request], Awaitable[Result]]
) -> Result:
    try:
        result = await send(replace(request, caller=_RedactingCaller(request.caller, redactor)))
    except RpcError as error:
        raise redactor.error(error) from None
    return await redactor.result(result, request.caller)


class _RedactingCaller(ForwardingCaller):
    """Redacts progress, log lines and questions. What cannot be redacted is dropped."""

    def __init__(self, caller: Caller, redactor: DataRedactor) -> None:
        super().__init__(caller)
        self._redactor = redactor

    def progress(self, params: JsonObject) -> None:
        with suppress(CannotRedact):
            message = self._redactor.message({key: params[key] for key in params.keys() - {"progress", "total"}})
            self._caller.progress(params | message)

    def notify(self, method: str, params: JsonObject) -> None:
        with suppress(CannotRedact):
            self._caller.notify(method, self._redactor.message(params))

    async def ask(self, method: str, params: JsonObject) -> Result:
        return await self._caller.ask(method, await self._redactor.result(params, self))

    def _status(self, status: str | None) -> str | None:
        with suppress(CannotRedact):
            return status and self._redactor.text(status)
        return None
