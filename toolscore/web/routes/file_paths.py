"""A file's path as the last part of a route. Write `{path:file_path}` in the route, and take a `FilePath`.

A file's name may hold any bytes. Starlette's own `{path:path}` matches no newline, and uvicorn replaces the bytes that
are not UTF-8.
"""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Request
from starlette.convertors import PathConvertor, register_url_convertor


class _FilePathConvertor(PathConvertor):
    regex = "(?s:.*)"


register_url_convertor("file_path", _FilePathConvertor())


async def _exact_path(path: str, request: Request) -> str:
    """Each byte that is not UTF-8 becomes a surrogate, as in `os.fsdecode`."""
    if "\N{REPLACEMENT CHARACTER}" not in path or not (raw_path := request.scope.get("raw_path")):
        return path
    segments = unquote(raw_path, errors="surrogateescape").split("/")
    return "/".join(segments[-1 - path.count("/") :])


FilePath = Annotated[str, Depends(_exact_path)]
