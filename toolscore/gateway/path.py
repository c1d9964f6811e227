"""The call path. Every way of calling a tool enters here, so none can skip a rule."""

from functools import partial

from toolscore.gateway.call import Handler, Layer
from toolscore.gateway.send import send
from toolscore.gateway.validate import validate

LAYERS: tuple[Layer, ...] = (validate,)  # outermost first


def build_call_path() -> Handler:
    handler: Handler = send
    for layer in reversed(LAYERS):
        handler = partial(layer, handler)
    return handler
