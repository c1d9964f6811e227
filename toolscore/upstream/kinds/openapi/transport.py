"""Answers MCP on an API's behalf, so that the rest of the gateway treats it like any remote server."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from toolscore.common.encodings import decode_text
from toolscore.common.errors import Failure
from toolscore.common.json_redaction import JsonRedactor
from toolscore.common.tasks import Background
from toolscore.common.threads import in_thread, in_turn
from toolscore.manifest.schema.validation import is_http_url
from toolscore.protocol import eras, limits, messages, meta_keys
from toolscore.protocol.client.pending import PendingRequest
from toolscore.protocol.client.transport import Receiver, ServerFault
from toolscore.protocol.messages import INVALID_PARAMS, JsonObject, Result, RpcError, tool_failure
from toolscore.upstream.errors import CannotStart
from toolscore.upstream.kinds.openapi.api import Api
from toolscore.upstream.kinds.openapi.credentials import read_credentials
from toolscore.upstream.kinds.openapi.responses import as_result, caller_error, with_notices
from toolscore.upstream.kinds.openapi.settings import OpenApiSettings
from toolscore.upstream.transports.http import USER_AGENT, as_faults, new_client, read_up_to, without_query

MAX_DOCUMENT_BYTES = 128 * limits.MIB
MAX_RESPONSE_BYTES = limits.RESULT_BYTES // 4  # a result holds it twice, as text and as structured content
MAX_REDIRECTS = 5


class OpenApiTransport:
    """A transport with no MCP server behind it. It answers each request itself, by calling the API."""

    stream_per_request = True

    def __init__(self, settings: OpenApiSettings, local_document: str, secrets: Iterable[str]) -> None:
        """`local_document` is the text of the document, unless the settings give its URL."""
        self._settings = settings
        self._local_document = local_document
        self._scrubber = JsonRedactor(secrets)
        self._background = Background()
        self._client: httpx2.AsyncClient | None = None

    async def open(self, receiver: Receiver) -> None:
        source = self._settings.openapi
        try:
            text = await self._download(httpx2.URL(source)) if is_http_url(source) else self._local_document
            self._api = await in_turn(self, Api, text, self._settings)
        except (Failure, httpx2.InvalidURL) as failure:
            raise CannotStart(f"cannot start: {source.partition('?')[0]} {failure}") from None
        # No cookie is kept: one that an agent's call was given would go out with every other agent's.
        self._client = new_client(self._api.base, cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])))

    async def send(self, frame: bytes, call: PendingRequest | None = None) -> None:
        if call:
            answering = self._background.spawn(self._answer(call))
            call.answer.add_done_callback(lambda _: answering.cancel())

    def handshake_done(self, version: str) -> None:
        pass

    async def close(self) -> None:
        await self._background.close()
        if self._client:
            await self._client.aclose()

    async def _answer(self, call: PendingRequest) -> None:
        try:
            result = await self._handle(call.method, call.params)
        except (ServerFault, RpcError) as error:
            call.fail(error)
        except Exception as error:
            call.fail(ServerFault(f"could not make the request ({type(error).__name__}: {error})."))
        else:
            if not call.answered:
                call.answer.set_result(result)

    async def _handle(self, method: str, params: JsonObject) -> Result:
        api = self._api
        if method == "server/discover":
            meta = {eras.SERVER_INFO_KEY: api.info, meta_keys.HOST: {"problems": api.problems}}
            return {"supportedVersions": [eras.STATELESS_VERSION], "capabilities": {"tools": {}}, "_meta": meta}
        if method == "tools/list":
            return {"tools": [each.definition for each in api.operations.values()]}
        if method != "tools/call":
            raise messages.unknown_method(method)
        if (operation := api.operations.get(params["name"])) is None:
            raise RpcError(INVALID_PARAMS, f'Its document no longer has the operation "{params["name"]}".')
        notices: list[str] = []
        try:
            request = api.request(operation, params.get("arguments") or {}, notices)
        except (Failure, httpx2.InvalidURL) as failure:
            return caller_error(f"Invalid arguments for {params['name']}: {failure}")
        assert self._client
        async with _exchange(self._client, request) as response:
            body = await read_up_to(response, MAX_RESPONSE_BYTES)
        if len(body) > MAX_RESPONSE_BYTES:
            return tool_failure(f"The answer is larger than {MAX_RESPONSE_BYTES // limits.MIB} MiB. Ask for less.")
        return with_notices(as_result(response, body, self._scrubber.masked), notices)

    async def _download(self, url: httpx2.URL) -> str:
        settings = self._settings
        # The credentials are for the API's host alone, which may also guard its document with them.
        is_same_host = not settings.base_url or httpx2.URL(settings.base_url).join("/") == url.join("/")
        headers = read_credentials(settings, None).places["header"] if is_same_host else {}
        async with new_client(url) as client:
            request = httpx2.Request("GET", url, headers=headers)
            async with _exchange(client, request, anywhere=not headers) as response:
                if response.status_code >= 500:
                    raise ServerFault(f"could not get its document: HTTP {response.status_code}.")
                if not response.is_success:
                    moved = f" It has moved to {response.headers['location']}." if response.next_request else ""
                    raise Failure(f'answered HTTP {response.status_code}.{moved} Check "openapi" in the manifest.')
                body = await read_up_to(response, MAX_DOCUMENT_BYTES)
        if len(body) > MAX_DOCUMENT_BYTES:
            raise Failure(f"is larger than {MAX_DOCUMENT_BYTES // limits.MIB} MiB.")
        return (await in_thread(decode_text, body)).text


@asynccontextmanager
async def _exchange(
    client: httpx2.AsyncClient, request: httpx2.Request, *, anywhere: bool = False
) -> AsyncIterator[httpx2.Response]:
    request.headers.setdefault("user-agent", USER_AGENT)
    request.extensions["timeout"] = client.timeout.as_dict()
    with as_faults(without_query(request.url)):
        for hop in range(MAX_REDIRECTS + 1):
            response = await client.send(request, stream=True)
            redirect = response.next_request
            if not redirect or not (anywhere or redirect.url.join("/") == request.url.join("/")):
                break
            await response.aclose()
            if hop == MAX_REDIRECTS:
                raise ServerFault("redirects in a circle.")
            if cookie := request.headers.get("cookie"):
                redirect.headers["cookie"] = cookie
            request = redirect
        try:
            yield response
        finally:
            await response.aclose()
