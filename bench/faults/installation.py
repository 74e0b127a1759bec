"""The processes of a campaign, and the faults that can befall them."""

import asyncio
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import psutil

from bench.faults.links import Link
from tests.support.client import RotaClient
from tests.support.commands import REPOSITORY, ROTA, Shell
from tests.support.deployment import Deployment, deployment_settings
from tests.support.ports import new_port
from tests.support.servers import Postgres, Temporal
from tests.support.waiting import until

SECTIONS = {
    "rotation": {"default_interval": "400d", "lease_time": "4s", "fast_retries": 1000},
    "sitemap": {"new_window": "1s"},
    "incidents": {"check_interval": "2s"},
    "upkeep": {"interval": "2s", "repair_after": "10s"},
}


class Process:
    def __init__(self, shell, log, program, *arguments, **variables):
        self._spawn = partial(shell.start, *arguments, program=program, stderr=log, **variables)

    async def start(self):
        self._process = await self._spawn()

    async def stop(self):
        await self._process.wait()

    @property
    def pid(self):
        return self._process.pid

    @property
    def has_ended(self):
        return self._process.returncode is not None


class Installation:
    def __init__(self, folder, seed):
        self.pages = folder / "site"
        self.pages.mkdir()
        self.host = f"127.0.0.1:{new_port()}"
        self.logs = [folder / f"fleet-{number}.jsonl" for number in range(3)]
        self._folder, self._seed = folder, seed
        self._busy = set()

    @asynccontextmanager
    async def running(self):
        async with AsyncExitStack() as running:
            await self._start(running)
            yield self

    async def _start(self, running):
        postgres = await running.enter_async_context(Postgres(self._folder / "postgres"))
        temporal = await running.enter_async_context(Temporal(self._folder / "temporal"))
        self.links = {
            "postgres": await running.enter_async_context(Link(postgres.port)),
            "temporal": await running.enter_async_context(Link(temporal.settings.port)),
        }
        database_url = await postgres.new_database()
        linked_url = database_url.replace(f":{postgres.port}/", f":{self.links['postgres'].port}/")
        address = f"127.0.0.1:{self.links['temporal'].port}"
        self.rota = Deployment(deployment_settings(linked_url, address, [self.host], **SECTIONS))
        running.push_async_callback(self.rota.session.close)
        shell, log = Shell(REPOSITORY), running.enter_context((self._folder / "log").open("a"))
        running.push_async_callback(shell.close)
        role, python = (
            partial(Process, shell, log, ROTA),
            partial(Process, shell, log, sys.executable, "-m"),
        )
        ports, variables = [(new_port(), new_port()) for _ in range(2)], self.rota.variables()
        names = ("ROTA_SERVER__CONTROL_PORT", "ROTA_SERVER__CRAWLER_PORT")
        self.processes = {
            "origin": [python("bench.faults.origin", self.host.partition(":")[2], self.pages)],
            "api": [
                role("api", **variables | dict(zip(names, pair, strict=True))) for pair in ports
            ],
            "worker": [role("worker", **variables) for _ in range(2)],
            "fleet": [
                python("bench.faults.fleet", one, f"{self._seed} {one.name}", *dict(ports))
                for one in self.logs
            ],
        }
        self.apis = [RotaClient(*pair) for pair in ports]
        for api in self.apis:
            running.push_async_callback(api.session.close)
        for _, process in self._own():
            await process.start()
        self.processes |= {"postgres": [postgres], "temporal": [temporal]}
        await self.until_ready()

    async def until_ready(self):
        for api in self.apis:
            await until(api.answers)

    def faults(self):
        """By name, as functions of the seeded random source."""
        return {
            f"{fault.__name__} {kind}": partial(self._befall, fault, kind)
            for kind in self.processes
            for fault in (kill, freeze)
        } | {
            f"cut {name}": lambda random, link=link: link.cut(random.uniform(0, 2))
            for name, link in self.links.items()
        }

    async def supervise(self, note):
        """Starts again what ends by itself, as a service manager would."""
        while True:
            await asyncio.sleep(0.5)
            for kind, process in self._own():
                if process.has_ended and process not in self._busy:
                    note("exit", None, kind=kind)
                    await process.start()

    def _own(self):
        return [
            (kind, process)
            for kind, processes in self.processes.items()
            for process in processes
            if isinstance(process, Process)
        ]

    async def kill_every_worker(self, random):
        seconds = random.uniform(0.5, 5)
        await asyncio.gather(*(self._hit(kill, one, seconds) for one in self.processes["worker"]))

    async def erase_temporal(self, random):
        await self._befall(erase, "temporal", random)

    async def _befall(self, fault, kind, random):
        await self._hit(fault, random.choice(self.processes[kind]), random.uniform(0.5, 5))

    async def _hit(self, fault, victim, seconds):
        await until(lambda: victim not in self._busy and not getattr(victim, "has_ended", False))
        self._busy.add(victim)
        try:
            await fault(victim, seconds)
        finally:
            self._busy.remove(victim)


async def kill(victim, seconds):
    _signal(_family(victim), "kill")
    await victim.stop()
    await asyncio.sleep(seconds / 4)
    await victim.start()


async def erase(temporal, seconds):
    _signal(_family(temporal), "kill")
    await temporal.stop()
    temporal.delete_database()
    await asyncio.sleep(seconds / 4)
    await temporal.start()


async def freeze(victim, seconds):
    family = _family(victim)
    _signal(family, "suspend")
    try:
        await asyncio.sleep(seconds)
    finally:
        _signal(family, "resume")


def _family(victim):
    with suppress(psutil.NoSuchProcess):
        head = psutil.Process(
            victim.pid if isinstance(victim, Process) else victim.child.process.pid
        )
        return [head, *head.children(recursive=True)]
    return []


def _signal(family, what):
    for member in family:
        with suppress(psutil.NoSuchProcess):
            getattr(member, what)()
