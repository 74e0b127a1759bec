"""Sends an origin's body in an encoding that the crawler takes."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from api.crawler.exchange import STALL_LIMIT_S, Exchange
from rota.domain.encodings import is_accepted
from rota.origin.client import OriginError

_CHUNK_BYTES = 65_536


async def send_body(
    exchange: Exchange, status: int, headers: dict[str, str], chunks: AsyncIterator[bytes]
) -> None:
    """Send an origin's body, decoded if the crawler does not take gzip."""
    if headers.get("content-encoding", "").lower() == "gzip":
        if not takes_gzip(exchange):
            del headers["content-encoding"]
            headers.pop("content-length", None)
            chunks = _gunzipped(chunks)
        elif "content-length" not in headers and status != 206:
            # With no length, the end of the connection could pass for the end of the body.
            chunks = _gunzipped(chunks, only_check=True)
    await exchange.start(status, exchange.raw_headers(headers.items()))
    async for chunk in chunks:
        async with asyncio.timeout(STALL_LIMIT_S):
            await exchange.write(chunk)
    await exchange.write(b"", is_last=True)


def takes_gzip(exchange: Exchange) -> bool:
    return is_accepted("gzip", exchange.header("accept-encoding") or "")


async def _gunzipped(
    chunks: AsyncIterator[bytes], *, only_check: bool = False
) -> AsyncIterator[bytes]:
    """Raises unless the gzip stream is whole. With `only_check`, it passes through as it is."""
    stream = None
    try:
        async for chunk in chunks:
            left, decoded = chunk, b""
            while left or len(decoded) == _CHUNK_BYTES:
                if stream is None or (stream.eof and left):  # A stream may have several members.
                    stream = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
                decoded = stream.decompress(left, _CHUNK_BYTES)
                left = stream.unused_data if stream.eof else stream.unconsumed_tail
                if decoded and not only_check:
                    yield decoded
                await asyncio.sleep(0)  # A small chunk can decode to a great deal.
            if only_check:
                yield chunk
    except zlib.error as error:
        raise OriginError("the origin's gzip stream is broken") from error
    if stream and not stream.eof:
        raise OriginError("the origin's gzip stream was cut off")
