"""Rota's roles inside the test's process, on real servers, with a database of their own."""

import uuid
from contextlib import AsyncExitStack

import asyncpg

from api.server import run_api
from renderer.runner import run_renderer
from rota.domain.keys import rotation_id
from rota.domain.settings import Settings
from rota.process.lifecycle import in_background
from tests.support.client import ADMIN_TOKEN, FLEET_PASSWORD, RotaClient
from tests.support.ports import new_port
from tests.support.waiting import until
from worker import run_worker
from workflows.client import connect

ROLES = {"api": run_api, "worker": run_worker, "renderer": run_renderer}


def deployment_settings(database_url, temporal_address, domains, **sections):
    values = {
        "domains": domains,
        "server": {"control_port": new_port(), "crawler_port": new_port()},
        "auth": {"admin_token": ADMIN_TOKEN, "fleet_password": FLEET_PASSWORD},
        "database": {"url": database_url},
        "temporal": {"address": temporal_address, "task_queue": uuid.uuid4().hex, "sandbox": True},
    }
    for name, section in sections.items():
        values[name] = values.get(name, {}) | section if isinstance(section, dict) else section
    return Settings.model_validate(values)


class Deployment(RotaClient):
    def __init__(self, settings):
        super().__init__(settings.server.control_port, settings.server.crawler_port)
        self.settings = settings
        self._roles = {}
        self._temporal = None

    async def start(self, *roles):
        for role in roles:
            self._roles[role] = running = AsyncExitStack()
            task = await running.enter_async_context(in_background(ROLES[role](self.settings)))
            if role == "api":
                await until(lambda task=task: task.done() or self.answers("/healthz"))

    async def stop(self, role):
        await self._roles.pop(role).aclose()

    async def close(self):
        async with AsyncExitStack() as closing:
            for role in list(self._roles):
                closing.push_async_callback(self.stop, role)
            await self.session.close()

    async def temporal(self):
        self._temporal = self._temporal or await connect(self.settings.temporal)
        return self._temporal

    async def workflow(self, url):
        return (await self.temporal()).get_workflow_handle(rotation_id(url))

    async def connect_database(self):
        return await asyncpg.connect(self.settings.database.url.get_secret_value())

    async def sql(self, query, *arguments):
        connection = await self.connect_database()
        try:
            return await connection.fetch(query, *arguments)
        finally:
            await connection.close()

    async def count(self, table):
        return (await self.sql(f"SELECT count(*) FROM {table}"))[0][0]

    async def outbox_drained(self):
        async def is_empty():
            return await self.count("outbox") == 0

        await until(is_empty)
