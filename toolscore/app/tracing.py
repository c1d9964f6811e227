"""Whether calls are traced, and sending the spans."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolscore.common.text import how_to_add_extra

logger = logging.getLogger("toolscore")

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
FLUSH_SECONDS = 3


@asynccontextmanager
async def tracing() -> AsyncIterator[bool]:
    """With the standard variables set; or inside a program that has an SDK of its own."""
    is_off = (
        os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or os.environ.get("OTEL_TRACES_EXPORTER") == "none"
    )
    has_own = "opentelemetry.sdk.trace" in sys.modules
    if is_off or has_own or not any(map(os.environ.get, _ENDPOINTS)):
        yield has_own and not is_off
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        logger.warning("Spans are not sent without the otel extra: %s.", how_to_add_extra("otel"))
        yield False
        return
    named = {} if os.environ.get("OTEL_SERVICE_NAME") else {"service.name": "toolscore"}
    provider = TracerProvider(resource=Resource.create(named), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=FLUSH_SECONDS)))
    trace.set_tracer_provider(provider)
    try:
        yield True
    finally:
        await asyncio.to_thread(provider.force_flush, FLUSH_SECONDS * 1000)
