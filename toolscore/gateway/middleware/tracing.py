"""OpenTelemetry spans for tool calls."""

from dataclasses import replace

from toolscore.common.version import __version__
from toolscore.gateway.call import Call, Handler
from toolscore.protocol.messages import Result
from toolscore.store.record import NOT_FAILED


class TracingMiddleware:
    """Makes a span for each call. The span joins the caller's trace, and the server's spans join it."""

    def __init__(self) -> None:
        from opentelemetry import trace  # here, so that a gateway that is not traced never loads it

        self._tracer = trace.get_tracer("toolscore", __version__)

    async def handle(self, call_next: Handler, call: Call) -> Result:
        from opentelemetry import context, propagate, trace

        record, meta = call.record, call.request.meta
        in_meta = {key: meta[key] for key in ("traceparent", "tracestate") if isinstance(meta.get(key), str)}
        carrier = in_meta if "traceparent" in in_meta else call.view.trace_headers
        with self._tracer.start_as_current_span(
            f"tools/call {record.tool}",
            context=propagate.extract(carrier, context.get_current()),
            kind=trace.SpanKind.INTERNAL if call.parent else trace.SpanKind.SERVER,
            attributes={
                "mcp.method.name": "tools/call",
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": record.tool,
                "gen_ai.tool.call.id": record.id,
                "toolscore.server": call.tool.server.label,
                "toolscore.agent": record.agent,
                "toolscore.workspace": record.workspace,
                "toolscore.run": record.run,
            },
            record_exception=False,  # an exception's text may quote arguments, which a collector must not get
            set_status_on_exception=False,
        ) as span:
            trace_context: dict[str, str] = {}
            propagate.inject(trace_context)
            call.request = replace(call.request, meta=meta | trace_context)
            try:
                return await call_next(call)
            finally:
                span.set_attribute("toolscore.outcome", str(record.outcome))
                if record.outcome not in NOT_FAILED:
                    span.set_attribute("error.type", str(record.outcome))
                    span.set_status(trace.StatusCode.ERROR)
