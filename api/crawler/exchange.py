"""One crawler request and its answer, over ASGI."""

import re
from collections.abc import AsyncIterator, Iterable

from starlette.types import Receive, Scope, Send

Headers = list[tuple[str, str]]

_ILLEGAL_IN_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class RefusalError(Exception):
    """The request is answered with a status and one line, and nothing is fetched."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.raw_path: str = scope["raw_path"].decode(errors="replace")
        self.query: str = scope["query_string"].decode(errors="replace")
        self.headers: Headers = [
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]
        ]
        self.has_started = False
        self._first_values = dict(reversed(self.headers))
        self._receive = receive
        self._send = send

    def header(self, name: str) -> str | None:
        return self._first_values.get(name)

    async def request_body(self) -> AsyncIterator[bytes]:
        while (message := await self._receive())["type"] == "http.request":
            yield message.get("body", b"")
            if not message.get("more_body"):
                return
        raise ConnectionResetError

    async def start(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        """A value that could forge another header is left out."""
        legal = [
            (name.encode(), value.strip().encode(errors="surrogateescape"))
            for name, value in headers
            if not _ILLEGAL_IN_HEADER.search(value)
        ]
        self.has_started = True
        await self._send({"type": "http.response.start", "status": status, "headers": legal})

    async def write(self, chunk: bytes, *, is_last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not is_last})

    async def answer(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, [*headers, ("content-length", str(len(body)))])
        await self.write(body, is_last=True)

    async def refuse(self, status: int, reason: str) -> None:
        headers = [
            ("content-type", "text/plain; charset=utf-8"),
            ("x-content-type-options", "nosniff"),
        ]
        await self.answer(status, headers, f"{reason}\n".encode())
