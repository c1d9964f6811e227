"""Recording every call, however it ends."""

import asyncio
import time

from toolscore.gateway.call import Call, Handler
from toolscore.protocol.messages import Result, RpcError
from toolscore.records.recorder import Recorder
from toolscore.store.record import Outcome, Record


class RecordMiddleware:
    """Completes each call's record and hands it to the recorder. It also knows which calls are running."""

    def __init__(self, recorder: Recorder) -> None:
        self.running_calls: dict[str, Record] = {}  # by id
        self._recorder = recorder

    async def handle(self, call_next: Handler, call: Call) -> Result:
        record, began = call.record, time.perf_counter()
        self.running_calls[record.id] = record
        try:
            result = await call_next(call)
            record.result = result.copy()  # the original is later adapted to the client's protocol version
            return result
        except RpcError as error:
            record.result, record.raised = error.to_wire(), True
            raise
        except asyncio.CancelledError:
            record.outcome = Outcome.CANCELLED
            raise
        except Exception as error:
            record.outcome, record.error = Outcome.UNAVAILABLE, f"Internal error ({type(error).__name__})."
            raise
        finally:
            record.seconds = record.seconds or time.perf_counter() - began
            del self.running_calls[record.id]
            self._recorder.add(record, 0 if call.parent else call.request.caller.request_bytes)
