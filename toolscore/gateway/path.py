"""The call path. Every way of calling a tool enters here, so none can skip a rule."""

from functools import partial

from toolscore.gateway.approve import approve
from toolscore.gateway.breaker import break_circuit
from toolscore.gateway.call import Handler, Layer
from toolscore.gateway.limit import limit
from toolscore.gateway.record import record
from toolscore.gateway.recover import recover
from toolscore.gateway.retry import retry
from toolscore.gateway.send import send
from toolscore.gateway.share import share
from toolscore.gateway.shorten import shorten_result
from toolscore.gateway.validate import validate

# Outermost first. What a policy denies never gets here: it is not in the caller's table of tools.
LAYERS: tuple[Layer, ...] = (record, limit, shorten_result, validate, approve, recover, share, break_circuit, retry)


def build_call_path(*, traced: bool) -> Handler:
    handler: Handler = send
    for layer in reversed(LAYERS):
        handler = partial(layer, handler)
    if traced:
        from toolscore.gateway.trace import trace_call

        return partial(trace_call, handler)
    return handler
