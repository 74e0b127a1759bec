"""`/healthz` for a renderer. It tests the browser, which is what fails, not just the process."""

import asyncio

from aiohttp import web

from renderer.engine import Engine
from rota.process.ports import listen


async def serve_health(engine: Engine, host: str, port: int) -> None:
    one_at_a_time = asyncio.Lock()

    async def healthz(_request: web.Request) -> web.Response:
        async with one_at_a_time:
            is_healthy = await engine.is_healthy()
        status = "ok" if is_healthy else "the browser cannot open a page"
        return web.json_response({"status": status}, status=200 if is_healthy else 503)

    app = web.Application()
    app.router.add_get("/healthz", healthz)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listen(host, port, "renderer.health_port")).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
