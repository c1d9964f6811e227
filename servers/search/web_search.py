"""Searching the web through the configured providers."""

import asyncio
import math
import time
from collections.abc import Sequence
from typing import Any

from toolscore import ToolError

from .providers import PROVIDERS, ProviderFailed, ProviderSettings, SearchResults

MAX_WAIT_SECONDS = 5.0  # in all, for one provider; past that the next is asked
ANSWER_SECONDS = 45.0


class WebSearch:
    """Tries each provider in order, and skips one that has asked us to wait for long."""

    def __init__(self, providers: Sequence[ProviderSettings]) -> None:
        self._providers = providers
        self._retry_at = [0.0] * len(providers)

    async def search(self, query: str, limit: int) -> dict[str, Any]:
        failures = []
        for index, settings in enumerate(self._providers):
            try:
                found = await self._ask(index, query, limit)
            except ProviderFailed as failure:
                left = math.ceil(self._retry_at[index] - time.monotonic())
                failures.append(
                    f"{settings['provider']} {failure}" + (f", and asks us to wait {left:,} s." if left > 0 else ".")
                )
            else:
                return {
                    "results": found[:limit],
                    "provider": settings["provider"],
                    **({"note": " ".join(failures)} if failures else {}),
                }
        raise ToolError(f"The search failed: {' '.join(failures)} Try again later, or fetch a page that you know.")

    async def _ask(self, index: int, query: str, limit: int) -> SearchResults:
        settings = self._providers[index]
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        failure = ProviderFailed("is throttling us")
        for _ in range(6):
            if self._retry_at[index] > deadline:
                break
            await asyncio.sleep(max(self._retry_at[index] - time.monotonic(), 0))
            try:
                return await asyncio.wait_for(PROVIDERS[settings["provider"]](settings, query, limit), ANSWER_SECONDS)
            except TimeoutError:
                raise ProviderFailed(f"did not answer in {ANSWER_SECONDS:g} s") from None
            except ProviderFailed as error:
                if error.retry_after is None:
                    raise
                failure = error
                self._retry_at[index] = time.monotonic() + (error.retry_after or 0.1)
        raise failure
