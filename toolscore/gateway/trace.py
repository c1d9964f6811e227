"""The layer that makes an OpenTelemetry span of each call, within the caller's trace and around the server's."""

from dataclasses import replace

from opentelemetry import context, propagate, trace

from toolscore import __version__
from toolscore.gateway.call import Call, Handler
from toolscore.protocol.messages import Result
from toolscore.store.record import NOT_FAILED

_tracer = trace.get_tracer("toolscore", __version__)


async def trace_call(forward: Handler, call: Call) -> Result:
    record, request = call.record, call.request
    given = {key: value for key in ("traceparent", "tracestate") if isinstance(value := request.meta.get(key), str)}
    attributes = {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": record.tool,
        "gen_ai.tool.call.id": record.id,
        **{f"toolscore.{name}": getattr(record, name) for name in ("server", "agent", "workspace", "run")},
    }
    carrier = given if "traceparent" in given else call.view.trace_headers
    parent = propagate.extract(carrier, context.get_current())
    kind = trace.SpanKind.INTERNAL if call.parent else trace.SpanKind.SERVER
    # An exception's text is not for a collector: it may quote arguments.
    quietly = {"record_exception": False, "set_status_on_exception": False}
    with _tracer.start_as_current_span(f"tools/call {record.tool}", parent, kind, attributes, **quietly) as span:  # type: ignore[arg-type]
        onward: dict[str, str] = {}
        propagate.inject(onward)
        call.request = replace(request, meta=request.meta | onward)
        try:
            return await forward(call)
        finally:
            span.set_attribute("toolscore.outcome", str(record.outcome))
            if record.outcome not in NOT_FAILED:
                span.set_attribute("error.type", str(record.outcome))
                span.set_status(trace.StatusCode.ERROR)
