"""When the loop sleeps to let replies gather."""

import asyncio

import pytest

from moorage.kube import batching
from moorage.kube.batching import MANY_REQUESTS, Batching
from tests.kube.running import on_a_loop


class Clock:
    """Each look at it finds that `work_seconds` have passed."""

    def __init__(self, work_seconds=0):
        self.now, self.work_seconds, self.naps = 0, work_seconds, []

    def monotonic(self):
        self.now += self.work_seconds
        return self.now

    def sleep(self, seconds):
        self.naps.append(seconds)
        self.now += seconds


async def passes(count=50):
    for _ in range(count):
        await asyncio.sleep(0)


def loaded(requests, reply_seconds):
    made = Batching()
    for _ in range(200):
        made.note_request()
        made.note_end(reply_seconds)
    for _ in range(requests):
        made.note_request()
    return made


CASES = {
    "a busy server is given a quarter of a reply's time": (MANY_REQUESTS, 0.04, 0, 0.01),
    "work counts toward the round": (MANY_REQUESTS, 0.04, 0.004, 0.006),
    "a stalled server does not stall the loop": (MANY_REQUESTS, 30, 0, 0.02),
    "a few requests are never delayed": (MANY_REQUESTS - 1, 0.04, 0, None),
    "nor are those to a quick server": (MANY_REQUESTS, 0.001, 0, None),
    "nor is a loop that has enough to do": (MANY_REQUESTS, 0.04, 0.011, None),
}


@pytest.mark.parametrize(("requests", "reply_seconds", "work_seconds", "nap"), CASES.values(), ids=list(CASES))
@on_a_loop
async def test_naps(monkeypatch, requests, reply_seconds, work_seconds, nap):
    monkeypatch.setattr(batching, "time", clock := Clock(work_seconds))
    loaded(requests, reply_seconds)
    await passes()
    assert {round(each, 4) for each in clock.naps} == ({nap} if nap else set())


@on_a_loop
async def test_the_naps_end_with_the_load_and_begin_with_the_next(monkeypatch):
    monkeypatch.setattr(batching, "time", clock := Clock())
    requests = loaded(MANY_REQUESTS, 0.04)
    await passes()
    requests.note_end(0.04)
    clock.naps.clear()
    await passes()
    assert not clock.naps
    requests.note_request()
    await passes()
    assert clock.naps
