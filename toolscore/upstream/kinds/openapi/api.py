"""An API as its document and its entry describe it: the tools, and the HTTP request for a call of one."""

import re
from urllib.parse import unquote

import httpx2

from toolscore.common.errors import Failure
from toolscore.manifest.schema.validation import is_http_url
from toolscore.protocol.messages import JsonObject
from toolscore.upstream.kinds.openapi.credentials import read_credentials
from toolscore.upstream.kinds.openapi.document import ApiDocument, Unconvertible, items, members
from toolscore.upstream.kinds.openapi.operations import PLACEHOLDER, ApiParameter, Operation, chosen_operations, define
from toolscore.upstream.kinds.openapi.settings import OpenApiSettings
from toolscore.upstream.kinds.openapi.values import escaped, form_pairs, path_text, pieces, text_of
from toolscore.upstream.transports.http import same_origin

MAX_PROBLEMS = 50


class Api:
    """An API's operations as tools, and the HTTP request for a call of each."""

    def __init__(self, text: str, settings: OpenApiSettings) -> None:
        """This blocks. The text of a `Failure` continues a sentence that begins with the document's name."""
        self.problems: list[str] = []
        self.operations: dict[str, Operation] = {}
        self._settings = settings
        document = ApiDocument(text)
        self._credentials = read_credentials(settings, document)
        self.base = self._base(next(iter(items(document.data.get("servers"))), None))
        about = members(document.data.get("info"))
        self.info = {"name": str(about.get("title") or "API"), "version": str(about.get("version") or "0")}
        for operation in chosen_operations(document, settings, self.problems):
            self._add(operation, document)
        if len(self.problems) > MAX_PROBLEMS:
            self.problems[MAX_PROBLEMS:] = [f"{len(self.problems) - MAX_PROBLEMS} more operations are left out."]
        if not self.operations:
            raise Failure(" ".join(["has no operation that could be served.", *self.problems[:5]]))

    def request(self, operation: Operation, arguments: JsonObject) -> httpx2.Request:
        """The HTTP request for this call. A `Failure` means that the arguments are wrong."""
        given: dict[str, list[tuple[ApiParameter, object]]] = {"path": [], "query": [], "header": [], "cookie": []}
        for name, parameter in operation.parameters.items():
            if (value := arguments.get(name)) is not None:
                given[parameter.place].append((parameter, text_of(value) if parameter.is_json else value))
        base = self._base_of(operation)
        path = base.raw_path.decode().partition("?")[0].rstrip("/") + self._path(operation.path, given["path"])
        query = "&".join([*filter(None, [base.query.decode()]), *self._pairs("query", given["query"])])
        body = operation.body.encode(arguments) if operation.body else {}
        headers = {"accept": "application/json, */*;q=0.8", **body.pop("headers", {})}
        headers |= {each.name.lower(): _header(each, value) for each, value in given["header"]}
        if cookies := self._pairs("cookie", given["cookie"]):
            headers["cookie"] = "; ".join(cookies)
        headers |= {name.lower(): value for name, value in self._credentials.places["header"].items()}
        return httpx2.Request(
            operation.method.upper(),
            base.copy_with(raw_path=(path + (query and f"?{query}")).encode()),
            headers={name.encode(): value.encode() for name, value in headers.items()},
            **body,
        )

    def _add(self, operation: Operation, document: ApiDocument) -> None:
        name = operation.name
        number = 1
        while name in self.operations:
            number += 1
            name = f"{operation.name}_{number}"
        try:
            own = self._base_of(operation)
            if not same_origin(own, self.base):
                raise Unconvertible(f"it is on another host ({own.host}); add a second server with that baseUrl")
            define(operation, name, document, self._credentials)
        except (Unconvertible, Failure) as reason:
            self.problems.append(f"{operation.label} is left out: {str(reason).rstrip('.')}.")
        except (TypeError, AttributeError, LookupError, ValueError) as error:
            self.problems.append(f"{operation.label} is left out: it is malformed ({type(error).__name__}: {error}).")
        else:
            self.operations[name] = operation

    def _base_of(self, operation: Operation) -> httpx2.URL:
        return self._base(operation.server) if operation.server else self.base

    def _base(self, server: object) -> httpx2.URL:
        if self._settings.base_url:
            return httpx2.URL(self._settings.base_url)
        source = self._settings.openapi
        variables = members(members(server).get("variables"))
        url = PLACEHOLDER.sub(
            lambda match: str(members(variables.get(match[1])).get("default", match[0])),
            str(members(server).get("url") or "/"),
        )
        url = str(httpx2.URL(source).join(url)) if is_http_url(source) else url
        if not is_http_url(url) or "{" in url:
            raise Failure('does not say where the API is. Set "baseUrl" in the manifest.')
        # Whoever hosts the document could otherwise change where the credentials go.
        if self._credentials and is_http_url(source) and not same_origin(httpx2.URL(url), httpx2.URL(source)):
            raise Failure(f'puts the API on another host. If the credentials are for it, set "baseUrl": "{url}".')
        return httpx2.URL(url)

    def _path(self, template: str, given: list[tuple[ApiParameter, object]]) -> str:
        texts = {each.name: path_text(each.name, value, each.style, each.explode) for each, value in given}
        segments = []
        for written in template.partition("#")[0].split("/"):
            if missing := [name for name in PLACEHOLDER.findall(written) if name not in texts]:
                raise Failure(f"{missing[0]} is required.")
            segment = PLACEHOLDER.sub(lambda match: texts[match[1]], written)
            segments.append(segment)
            if names := PLACEHOLDER.findall(written):
                self._check_segment(names[0], segment)
        return str(httpx2.URL("http://host" + "/".join(segments)).raw_path, "ascii")

    def _check_segment(self, name: str, segment: str) -> None:
        """Escaping is not enough: many servers, and proxies before them, unescape a path and then split it."""
        parts = re.split(r"[/\\]", unquote(unquote(segment)))
        if any(part.partition(";")[0] in (".", "..") or not part for part in parts):
            raise Failure(f'{name} is a part of the path, so it cannot be empty, "." or "..".')
        if len(parts) > 1 and not self._settings.slashes_in_paths:
            raise Failure(
                f"{name} is one part of the path, so it cannot hold a slash. "
                'If this API needs one there, the user can set "slashesInPaths": true for its server.'
            )

    def _pairs(self, place: str, given: list[tuple[ApiParameter, object]]) -> list[str]:
        pairs = [pair for each, value in given for pair in form_pairs(each.name, value, each.style, each.explode)]
        # The keys of an object become names, and one of those could be a credential's.
        pairs = [pair for pair in pairs if not self._credentials.fills(place, unquote(pair.partition("=")[0]))]
        encode = escaped if place == "query" else str
        return pairs + [f"{encode(name)}={encode(value)}" for name, value in self._credentials.places[place].items()]


def _header(parameter: ApiParameter, value: object) -> str:
    text = ",".join(pieces(value, parameter.explode, text_of))
    if not text.isprintable():
        raise Failure(f"{parameter.name} is sent as a header, so it cannot hold a line break or a control character.")
    return text.strip()
