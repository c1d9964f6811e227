"""Serving one client on a two-way byte stream, a message to a line."""

from collections.abc import AsyncIterator

from toolscore.common.tasks import Background, first_of
from toolscore.protocol import limits, messages
from toolscore.protocol.calls import McpService
from toolscore.protocol.framing import LineSplitter, OversizedFrame
from toolscore.protocol.server.dispatcher import Dispatcher
from toolscore.protocol.server.session import Emit, Session

# After its input ends, as with `echo REQUEST | server`, a client still gets the answers that come within this time.
LINGER_SECONDS = 10.0


def request_too_large(limit: int = limits.REQUEST_BYTES) -> messages.RpcError:
    reason = f"The request is larger than {limit // limits.MIB} MiB. Send less, or a path or URL to the data."
    return messages.RpcError(messages.LIMIT_EXCEEDED, reason)


async def serve_stream(
    dispatcher: Dispatcher,
    service: McpService,
    chunks: AsyncIterator[bytes],
    send_answer: Emit,
    send_other: Emit,
    limit: int = limits.REQUEST_BYTES,
) -> None:
    session, answering, lines = Session(), Background(), LineSplitter(limit)
    session.open_stream(send_other)

    async def answer(frame: bytes | OversizedFrame) -> None:
        if isinstance(frame, OversizedFrame):
            request_id = messages.guess_id(frame.head, frame.tail)
            send_answer(messages.encode_error(request_id, request_too_large(limit)))
        elif frame.strip() and (reply := await dispatcher.answer_frame(frame, service, session, send_other)):
            send_answer(reply)

    async def read() -> None:
        async for chunk in chunks:
            for frame in lines.feed(chunk):
                answering.spawn(answer(frame))  # tasks start in order, so a cancel follows its request
        answering.spawn(answer(lines.flush()))

    try:
        await first_of(read(), dispatcher.closing.wait())
        for inbound in session.running:
            if inbound.is_listen_stream and not dispatcher.closing.is_set():
                inbound.cancel()
        await answering.wait(None if dispatcher.closing.is_set() else LINGER_SECONDS)
    finally:
        session.close()
        answering.cancel()
