"""Holds a claim that found nothing until a job is offered."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rota.domain.records import Job
from rota.process.lifecycle import within
from rota.store.notifications import Channel, Listener

MAX_WAITING_CLAIMS = 1000
# No notification tells of an expired lease, a drained backlog, or the end of a hold-back, an
# incident or a wait for a host's limit.
LOOK_AGAIN_S = 0.5
# Under a stream of offers, this gathers them into fewer and fuller claims.
LOOK_GAP_S = 0.1


class WaitingRoom:
    """Only the claim at the front looks for work, so an offer wakes one claim and not all."""

    def __init__(self, listener: Listener) -> None:
        self._front = asyncio.Lock()
        self._woken = asyncio.Event()
        self._waiting_count = 0
        self._is_closed = False
        for channel in (Channel.OFFERS, Channel.PAUSES):
            listener.subscribe(channel, lambda _: self._woken.set())

    async def stay_open(self) -> None:
        """When cancelled it sends every claim away, so that a shutdown need not wait for them."""
        try:
            await asyncio.Event().wait()
        finally:
            self._is_closed = True
            self._woken.set()

    async def wait_for_jobs(
        self,
        claim: Callable[[], Awaitable[list[Job]]],
        has_left: Callable[[], Awaitable[bool]],
        wait_s: float,
    ) -> list[Job]:
        if self._waiting_count >= MAX_WAITING_CLAIMS:
            return []
        deadline = asyncio.get_running_loop().time() + wait_s
        self._waiting_count += 1
        try:
            async with asyncio.timeout_at(deadline):
                await self._front.acquire()
        except TimeoutError:
            return []
        else:
            try:
                return await self._look_until(deadline, claim, has_left)
            finally:
                self._front.release()
        finally:
            self._waiting_count -= 1

    async def _look_until(
        self,
        deadline: float,
        claim: Callable[[], Awaitable[list[Job]]],
        has_left: Callable[[], Awaitable[bool]],
    ) -> list[Job]:
        # A claim is never cut short by the deadline, and never made for a renderer that has
        # gone: either would lease a job to nobody.
        while (left_s := deadline - asyncio.get_running_loop().time()) > 0:
            self._woken.clear()
            if self._is_closed or await has_left():
                break
            if jobs := await claim():
                return jobs
            await asyncio.sleep(min(left_s, LOOK_GAP_S))
            with suppress(TimeoutError):
                await within(self._woken.wait(), min(left_s, LOOK_AGAIN_S))
        return []
