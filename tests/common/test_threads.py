"""The threads and the turns by which one owner's work keeps no other's waiting."""

import asyncio
import sys
import threading
import time

import pytest

from toolscore.common.json_redaction import JsonRedactor
from toolscore.common.threads import SharedThreadPool, current_owner, in_turn, paced
from toolscore.common.turns import Turns


async def test_owners_that_wait_are_served_in_rotation():
    turns, served = Turns(1), []

    async def work(owner):
        async with turns.turn(owner):
            served.append(owner)
            await asyncio.sleep(0)

    await asyncio.gather(*map(work, "aaaabbc"))
    assert "".join(served) == "aabcaba"


@pytest.mark.parametrize("is_granted_meanwhile", [False, True])
async def test_a_wait_that_is_cancelled_takes_no_place(is_granted_meanwhile):
    turns = Turns(1)
    assert turns.ask("a").done()
    waiting = asyncio.create_task(turns.turn("b").__aenter__())
    await asyncio.sleep(0)
    if is_granted_meanwhile:
        turns.give_back("a")
    waiting.cancel()
    await asyncio.wait([waiting])
    if not is_granted_meanwhile:
        turns.give_back("a")
    assert [turns.ask(owner).done() for owner in "cd"] == [True, False]


async def test_hanging_up_gets_an_owner_no_more_threads():
    began, may_end, order = threading.Event(), threading.Event(), []

    def slow():
        began.set()
        may_end.wait()
        order.append("slow")

    first = asyncio.create_task(in_turn("greedy", slow))
    await asyncio.to_thread(began.wait)
    first.cancel()
    second = asyncio.create_task(in_turn("greedy", order.append, "second"))
    await in_turn("modest", order.append, "another's")
    may_end.set()
    await second
    assert order == ["another's", "slow", "second"]


async def test_as_an_executor_a_pool_goes_by_the_current_owner():
    may_end, loop = threading.Event(), asyncio.get_running_loop()
    with SharedThreadPool("test", 3, per_owner=2) as pool:
        current_owner.set("greedy")
        blocked = [loop.run_in_executor(pool, may_end.wait) for _ in range(10)]
        current_owner.set("modest")
        with pytest.raises(ZeroDivisionError):
            await loop.run_in_executor(pool, divmod, 1, 0)
        may_end.set()
        assert await asyncio.gather(*blocked) == [True] * 10


async def test_the_gil_changes_hands_more_often_only_while_a_thread_computes():
    usual = sys.getswitchinterval()
    assert await in_turn("a", sys.getswitchinterval) < usual
    assert sys.getswitchinterval() == pytest.approx(usual, rel=0.01)


async def test_paced_work_lets_others_run():
    order = []
    asyncio.get_running_loop().call_soon(order.append, "other")
    async for item in paced(["first", "second"]):
        time.sleep(0.002)
        order.append(item)
    assert order == ["first", "other", "second"]


@pytest.mark.parametrize("secret", ["a-long-secret", "ts_" + "k" * 43])
@pytest.mark.parametrize("before_the_cut", [0, 1, 2, 3, 12])
def test_a_secret_is_masked_where_a_huge_value_is_cut_for_scanning(secret, before_the_cut):
    text = " " * (4 * 2**20 - 1 - before_the_cut) + secret + " end"
    assert JsonRedactor(["a-long-secret"]).json(text).endswith(b' [secret] end"')
