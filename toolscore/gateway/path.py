"""The call path. Every way of calling a tool enters here, so none can skip a rule."""

from functools import partial

from toolscore.gateway.breaker import break_circuit
from toolscore.gateway.call import Handler, Layer
from toolscore.gateway.record import record
from toolscore.gateway.recover import recover
from toolscore.gateway.retry import retry
from toolscore.gateway.send import send
from toolscore.gateway.shorten import shorten_result
from toolscore.gateway.validate import validate

LAYERS: tuple[Layer, ...] = (record, shorten_result, validate, recover, break_circuit, retry)  # outermost first


def build_call_path() -> Handler:
    handler: Handler = send
    for layer in reversed(LAYERS):
        handler = partial(layer, handler)
    return handler
