"""Keeps pages away from private addresses.

Chromium reaches the allowed hosts directly, and everything else through this SOCKS proxy. So the
rule covers frames, workers and WebSockets too, and the address that is checked is the one that is
connected to, whatever a name resolves to the next time.
"""

import asyncio
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from rota.domain.addresses import is_public_address
from rota.process.lifecycle import run_together

CONNECT_TIMEOUT_S = 10
MAX_CONNECTIONS = 2048

_CHUNK_BYTES = 65_536
_NO_AUTHENTICATION = b"\x05\x00"
# Chromium always passes the host as a name, and resolves nothing itself.
_CONNECT_BY_NAME = b"\x05\x01\x00\x03"
_GRANTED = b"\x05\x00\x00\x01" + bytes(6)
_REFUSED = b"\x05\x02\x00\x01" + bytes(6)


class Guard:
    def __init__(self, domains: Iterable[str], allow_hosts: Iterable[str]) -> None:
        # In `domains`, a host with no port means the default ports. In `allow_hosts` it means all.
        self._direct = [
            *(
                f"{entry}{port}"
                for entry in domains
                for port in (("",) if entry.rpartition(":")[2].isdigit() else (":80", ":443"))
            ),
            *allow_hosts,
        ]
        self._tunnels: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for tunnel in self._tunnels:
            tunnel.cancel()
        await asyncio.gather(*self._tunnels, return_exceptions=True)

    @property
    def chromium_flags(self) -> list[str]:
        return [
            f"--proxy-server=socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}",
            # The first rule ends Chromium's own exception for loopback and link-local addresses.
            f"--proxy-bypass-list={';'.join(['<-loopback>', *self._direct])}",
            "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
            "--disable-quic",
        ]

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._tunnels) >= MAX_CONNECTIONS:
            writer.close()
            return
        tunnel = asyncio.create_task(_tunnel(reader, writer))
        self._tunnels.add(tunnel)
        tunnel.add_done_callback(self._tunnels.discard)
        tunnel.add_done_callback(lambda _: writer.close())


async def _tunnel(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            far_reader, far_writer = await _connect(*await _read_destination(reader, writer))
    except (OSError, EOFError, ValueError):
        if not writer.is_closing():
            writer.write(_REFUSED)
        return
    try:
        writer.write(_GRANTED)
        await run_together(_copy(reader, far_writer), _copy(far_reader, writer))
    finally:
        far_writer.close()


async def _read_destination(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> tuple[str, int]:
    _version, method_count = await reader.readexactly(2)
    await reader.readexactly(method_count)
    writer.write(_NO_AUTHENTICATION)
    request = await reader.readexactly(5)
    if not request.startswith(_CONNECT_BY_NAME):
        raise ValueError("only connections by name are made")
    host = await reader.readexactly(request[4])
    return host.decode("ascii").strip("[]"), int.from_bytes(await reader.readexactly(2))


async def _connect(host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for address in filter(is_public_address, (str(entry[4][0]) for entry in found)):
        with suppress(OSError):
            return await asyncio.open_connection(address, port)
    raise ConnectionRefusedError


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, RuntimeError):  # uvloop raises the second for a closed socket.
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
