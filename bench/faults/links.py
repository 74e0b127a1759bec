"""A TCP link whose connections can be cut."""

import asyncio
from contextlib import suppress

from tests.support.ports import new_port


class Link:
    def __init__(self, to_port):
        self.port, self._to_port = new_port(), to_port
        self._writers = set()
        self._is_cut = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self.cut(0)

    async def cut(self, seconds):
        self._is_cut = True
        for writer in list(self._writers):
            writer.transport.abort()
        await asyncio.sleep(seconds)
        self._is_cut = False

    async def _join(self, reader, writer):
        writers = {writer}
        try:
            with suppress(OSError):
                if not self._is_cut:
                    far_reader, far_writer = await asyncio.open_connection(
                        "127.0.0.1", self._to_port
                    )
                    writers.add(far_writer)
                    self._writers |= writers
                    await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))
        finally:
            self._writers -= writers
            for one in writers:
                one.transport.abort()


async def _pump(reader, writer):
    with suppress(OSError):
        while chunk := await reader.read(65_536):
            writer.write(chunk)
            await writer.drain()
    writer.transport.abort()
