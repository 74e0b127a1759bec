"""Rota's engine behind the peer's `GET /render?url=`, so that one client times both."""

import asyncio
import signal
import sys

import uvloop
from aiohttp import web

from renderer.engine import Engine
from renderer.request import PageRequest
from rota.domain.settings import Settings


async def main(port, settings):
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with Engine(settings) as engine:

        async def answer(request):
            variant, html = await engine.render(PageRequest(request.query["url"], "desktop"))
            status = variant.status_code if html else 502
            return web.Response(body=html, status=status, content_type="text/html")

        runner = web.ServerRunner(web.Server(answer, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        await stopping.wait()
        await runner.cleanup()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), Settings.model_validate_json(sys.argv[2])))
