"""The outermost layer: whatever becomes of a call, its record is made."""

import asyncio
import time

from toolscore.gateway.call import Call, Handler
from toolscore.protocol.messages import Result, RpcError
from toolscore.store.record import Outcome


async def record(forward: Handler, call: Call) -> Result:
    entry, began = call.record, time.perf_counter()
    call.hub.running[entry.id] = entry
    try:
        result = await forward(call)
        entry.result = result.copy()  # the edge fits the original to its client
        return result
    except RpcError as error:
        entry.result, entry.raised = error.to_wire(), True
        raise
    except asyncio.CancelledError:
        entry.outcome = Outcome.CANCELLED
        raise
    except Exception as error:
        entry.outcome, entry.error = Outcome.UNAVAILABLE, f"Internal error ({type(error).__name__})."
        raise
    finally:
        entry.seconds = entry.seconds or time.perf_counter() - began
        del call.hub.running[entry.id]
        call.hub.recorder.add(entry)
