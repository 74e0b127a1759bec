"""Runs the api in several processes, which share its two ports."""

import asyncio
import multiprocessing
import os
import signal
from multiprocessing.connection import wait

from api.server import check_api_settings, listening_sockets, run_api
from rota.domain.errors import RotaError
from rota.domain.settings import Settings
from rota.process.failures import one_line_failures
from rota.process.lifecycle import run_role, run_together

PARENT_CHECK_INTERVAL_S = 0.5


def run_api_processes(settings: Settings, count: int) -> None:
    """If one ends, so do the others: restarting is the service manager's job."""
    check_api_settings(settings)
    with listening_sockets(settings):
        pass  # A port that is shared must still be free of strangers.
    # Forked before any thread or event loop exists.
    context = multiprocessing.get_context("fork")
    children = [context.Process(target=_run_child, args=(settings,)) for _ in range(count)]
    for child in children:
        child.start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        wait([child.sentinel for child in children])
    except KeyboardInterrupt:
        return
    finally:
        for child in children:
            child.terminate()
        for child in children:
            child.join()
    if any(child.exitcode for child in children):
        raise RotaError("an api process ended; its last lines above say why")


def _run_child(settings: Settings) -> None:
    async def role(settings: Settings) -> None:
        await run_together(run_api(settings, shares_ports=True), _until_orphaned(os.getppid()))

    with one_line_failures():
        run_role("api", role, settings)


async def _until_orphaned(parent: int) -> None:
    while True:
        await asyncio.sleep(PARENT_CHECK_INTERVAL_S)
        if os.getppid() != parent:
            return
