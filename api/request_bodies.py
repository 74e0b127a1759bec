"""Reads a request's body, within a limit and only after its credentials were checked."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute

from rota.domain.errors import OutageError


class BoundedRequest(Request):
    """Refuses as soon as the declared or the received size passes the limit."""

    def __init__(self, request: Request, max_bytes: int) -> None:
        super().__init__(request.scope, request.receive)
        self._max_bytes = max_bytes

    async def stream(self) -> AsyncGenerator[bytes, None]:
        self._check(int(self.headers.get("content-length", 0)))
        received = 0
        async for chunk in super().stream():
            received += len(chunk)
            self._check(received)
            yield chunk

    def _check(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(413, f"the body is over the limit of {self._max_bytes} bytes")


def guarded_route(
    authenticate: Callable[[Request], Awaitable[None]],
    max_body_bytes: int,
    read_limit_s: float | None = None,
) -> type[APIRoute]:
    """A route class, because FastAPI reads and parses a body before it runs any dependency."""

    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                await authenticate(request)
                try:
                    async with asyncio.timeout(read_limit_s if request.method == "GET" else None):
                        return await handle(BoundedRequest(request, max_body_bytes))
                except TimeoutError:
                    raise OutageError(f"the read took over {read_limit_s}s; try again") from None

            return guarded

    return GuardedRoute
