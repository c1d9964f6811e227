"""The layer that fails at once while a server keeps faulting, so that callers do not wait for it each time."""

import math
import time

from toolscore.gateway.call import Call, Handler
from toolscore.gateway.circuits import Circuit
from toolscore.gateway.hub import CircuitKey
from toolscore.gateway.send import fail
from toolscore.protocol.messages import Result, RpcError
from toolscore.upstream.faults import CannotStart, HeldBack


async def break_circuit(forward: Handler, call: Call) -> Result:
    server, tool, circuits = call.tool.server, call.tool.original, call.hub.circuits
    # Each agent has its own, or one that provokes faults would shut the others out.
    key = server, call.view.owner if server.entry.settings.scope == "workspace" else call.view.principal
    began = time.monotonic()
    if circuits and key in circuits and (seconds := circuits[key].wait_for(tool, began)):
        return fail(call, _resting(circuits[key], seconds))
    try:
        result = await forward(call)
    except RpcError:
        _note_answer(call, key)
        raise
    if call.fault is None:
        if circuits:
            _note_answer(call, key)
    elif not isinstance(call.fault, CannotStart | HeldBack):  # those fail at once anyway, and say what to do
        for retired in [each for each in circuits if each[0].retired]:
            del circuits[retired]
        circuits.setdefault(key, Circuit()).faulted(tool, str(call.fault), began, time.monotonic())
    return result


def _note_answer(call: Call, key: CircuitKey) -> None:
    if circuit := call.hub.circuits.get(key):
        circuit.answered(call.tool.original)
        if not circuit.faults:
            del call.hub.circuits[key]


def _resting(circuit: Circuit, seconds: float) -> HeldBack:
    return HeldBack(
        f"has failed {sum(circuit.faults.values())} calls in a row, so its circuit is open and this call was not sent. "
        f"Try again in {math.ceil(seconds)} s. The last time, it {circuit.last_fault}"
    )
