"""The tools of the `search` server."""

import asyncio
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from toolscore import Context, ToolError, tool
from toolscore.common.result_fields import FieldHelp, Fields, with_fields
from toolscore.common.workspace import NO_FOLDERS, WorkspaceEnv

from .._shared.errors import CallerError
from .._shared.text_encodings import codec_named

if TYPE_CHECKING:
    from .._shared.document_index import DocumentIndex
    from .download_text import Page
    from .web_search import WebSearch

MAX_CACHED_PAGES = 16
Limit = Annotated[int, Field(ge=1, le=20)]


class Search:
    """The tools that search the web, fetch a page, and search the user's documents."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self._env = env
        self._web: WebSearch | None = None
        self._document_index: DocumentIndex | None = None
        self._index_lock = threading.Lock()
        self._pages: dict[Hashable, Page] = {}  # so that a page's later parts are of the same download

    @tool(read_only=True)
    async def web(self, ctx: Context, query: str, limit: Limit = 8) -> dict[str, Any]:
        """Search the web. Returns titles, URLs and snippets."""
        from .web_search import WebSearch

        self._web = self._web or WebSearch(ctx.options.get("providers") or [{"provider": "ddgs"}])
        return await self._web.search(_checked_query(query), limit)

    @tool(read_only=True)
    async def fetch(
        self, ctx: Context, url: str, offset: int = 0, links: bool = True, whole: bool = False, encoding: str = ""
    ) -> Annotated[str, FieldHelp(".text, the page from the offset to its end.")]:
        """Read a web page, PDF, Office, JSON or text URL as Markdown. It runs no scripts.

        Args:
            links: Keep link addresses.
            whole: Include navigation and footers.
        """
        from toolscore.common.egress.rules import EgressRules

        from .._shared.web_pages import part_of, whole_text_fields
        from .download import DOWNLOAD_SECONDS, download
        from .download_text import render

        codec = codec_named(encoding)
        key = ctx.agent, url, links, whole, codec
        if (page := self._pages.pop(key, None)) is None or not offset:
            fetched = await download(
                url, EgressRules.decode(ctx.options.get("egress")), ctx.options.get("fetchTimeout") or DOWNLOAD_SECONDS
            )
            page = await asyncio.to_thread(render, fetched, links=links, whole=whole, encoding=codec)
        self._pages[key] = page
        if len(self._pages) > MAX_CACHED_PAGES:
            del self._pages[next(iter(self._pages))]
        part = part_of(page.text, offset) if offset else f"{page.heading}\n\n{part_of(page.text, 0)}"
        shown = "\n".join(filter(None, [part, page.encoding_note]))
        if not ctx.from_code:
            return shown
        fields = whole_text_fields(page.text, offset)
        fields.note = page.encoding_note
        if not page.is_whole:
            fields = Fields(missing={"text": "Only its start was downloaded. Download it in the shell."})
        return with_fields(shown, fields)

    @tool(read_only=True)
    def documents(self, ctx: Context, query: str, limit: Limit = 5) -> dict[str, Any]:
        """Search the user's own documents by meaning and words. Returns passages, with path and line or page."""
        from .._shared.document_index import DocumentIndex
        from .._shared.embedding import server_model

        env = self._env
        folders = ctx.options.get("folders") or ([] if env.is_given else [env.root])
        if not folders:
            raise ToolError(NO_FOLDERS)
        with self._index_lock:
            cache = Path(env.home, "cache", "passages.db")
            self._document_index = self._document_index or DocumentIndex(
                [Path(each) for each in folders], cache, server_model(env, ctx.options)
            )
        hits, notes = self._document_index.search(_checked_query(query), limit)
        found = [{"path": str(path), each.unit: each.number, "passage": each.text} for path, each in hits]
        return {"results": found, **({"note": " ".join(notes)} if notes else {})}


def _checked_query(query: str) -> str:
    if not query.strip():
        raise CallerError("The query is empty. Say what to look for.")
    return query.strip()
