"""Serving one client on a two-way byte stream, a message to a line."""

from collections.abc import AsyncIterator, Callable

from toolscore.common.tasks import Background, first_of
from toolscore.protocol import limits, messages
from toolscore.protocol.calls import McpService
from toolscore.protocol.framing import ENDS_KEPT, LineSplitter, OversizedFrame
from toolscore.protocol.server.dispatcher import Dispatcher
from toolscore.protocol.server.request_budget import RequestBudget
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
    budget: RequestBudget | None = None,
) -> None:
    """With a `budget`, large requests count toward that of the service's agent."""
    session, answering = Session(), Background()
    session.open_stream(send_other)

    def refuse(frame: OversizedFrame, error: messages.RpcError) -> None:
        send_answer(messages.encode_error(messages.guess_id(frame.head, frame.tail), error))

    async def answer(frame: bytes) -> None:
        try:
            if budget and len(frame) > limits.SMALL_BYTES:
                budget.hold(service.agent, len(frame))
            if frame.strip() and (reply := await dispatcher.answer_frame(frame, service, session, send_other)):
                send_answer(reply)
        except messages.RpcError as no_room:
            refuse(OversizedFrame(frame[:ENDS_KEPT], frame[-ENDS_KEPT:]), no_room)
        finally:
            if budget:
                budget.release()

    try:
        # Tasks start in order, so a cancel follows its request.
        reading = _read_lines(chunks, limit, budget, service.agent, lambda line: answering.spawn(answer(line)), refuse)
        await first_of(reading, dispatcher.closing.wait())
        for inbound in session.running:
            if inbound.is_listen_stream and not dispatcher.closing.is_set():
                inbound.cancel()
        await answering.wait(None if dispatcher.closing.is_set() else LINGER_SECONDS)
    finally:
        session.close()
        answering.cancel()


async def _read_lines(
    chunks: AsyncIterator[bytes],
    limit: int,
    budget: RequestBudget | None,
    agent: str,
    take: Callable[[bytes], object],
    refuse: Callable[[OversizedFrame, messages.RpcError], None],
) -> None:
    lines = LineSplitter(limit)
    no_room: messages.RpcError | None = None  # why the line that is arriving was given up

    def pass_on(line: bytes | OversizedFrame) -> None:
        nonlocal no_room
        if isinstance(line, OversizedFrame):
            refuse(line, no_room or request_too_large(limit))
            no_room = None
        else:
            take(line)

    try:
        async for chunk in chunks:
            for line in lines.feed(chunk):
                pass_on(line)
            try:
                if budget:
                    budget.hold(agent, lines.unfinished_bytes)
            except messages.RpcError as error:
                no_room = error
                lines.give_up_line()
        pass_on(lines.flush())
    finally:
        if budget:
            budget.release()
