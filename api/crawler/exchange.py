"""One crawler request and its answer, over ASGI."""

import re
from collections.abc import AsyncIterator, Iterable, Mapping

import structlog
from starlette.types import Receive, Scope, Send

from rota.process.lifecycle import within

Headers = list[tuple[str, str]]
RawHeaders = list[tuple[bytes, bytes]]

# A client that neither sends nor reads for this long gives up its connection to the origin.
STALL_LIMIT_S = 30

# Every header that can decide an answer. No other can be read, so no shortcut can overlook one.
READ_HEADERS = {
    name: name.encode()
    for name in (
        *("accept", "accept-encoding", "cache-control", "connection", "content-length"),
        *("if-modified-since", "if-none-match", "transfer-encoding", "user-agent", "x-device-type"),
        *("x-forwarded-host", "x-forwarded-proto", "x-prerender", "x-prerender-int-type"),
        *("x-prerender-token", "x-rota-debug", "x-rota-render-miss", "x-rota-render-now"),
    )
}

_LEGAL_NAME = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")
_ILLEGAL_IN_VALUE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

log = structlog.get_logger()


class RefusalError(Exception):
    """The request is answered with a status and one line."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def picked(headers: Mapping[str, str], names: Iterable[str]) -> Headers:
    return [(name, headers[name]) for name in names if name in headers]


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.raw_path: str = scope["raw_path"].decode(errors="replace")
        self.query: str = scope["query_string"].decode(errors="replace")
        self.has_started = False
        self.has_ended = False
        self.bad_headers = 0
        self.status: int | None = None
        self.plain_hit: tuple[str, str, tuple[bool, str]] | None = None
        """The URL, device and form, if the same request would get the same page again."""
        self.extra_headers: dict[str, str] = {}
        """Added to whatever the answer turns out to be."""
        self._headers: RawHeaders = scope["headers"]
        self._first_values = dict(reversed(self._headers))
        self._receive = receive
        self._send = send

    def header(self, name: str) -> str | None:
        value = self._first_values.get(READ_HEADERS[name])
        return None if value is None else value.decode("latin-1")

    @property
    def headers(self) -> Headers:
        return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in self._headers]

    @property
    def has_body(self) -> bool:
        length = self.header("content-length")
        return length not in (None, "0") or self.header("transfer-encoding") is not None

    async def request_body(self) -> AsyncIterator[bytes]:
        while (message := await within(self._receive(), STALL_LIMIT_S))["type"] == "http.request":
            yield message.get("body", b"")
            if not message.get("more_body"):
                return
        raise ConnectionResetError

    async def departure(self) -> None:
        """Returns when the crawler hangs up, or has its whole answer. It discards any body."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def raw_headers(self, headers: Iterable[tuple[str, str]]) -> RawHeaders:
        """Joined values go out one by one. One that could forge another header is left out."""
        legal = []
        for name, joined in headers:
            for value in joined.split("\n"):
                if _ILLEGAL_IN_VALUE.search(value) or not _LEGAL_NAME.fullmatch(name):
                    self.bad_headers += 1
                    log.warning("bad_header", name=ascii(name[:60]))
                else:
                    legal.append((name.encode(), value.strip().encode(errors="surrogateescape")))
        return legal

    async def start(self, status: int, headers: RawHeaders) -> None:
        if self.extra_headers:
            headers = headers + self.raw_headers(self.extra_headers.items())
        self.has_started, self.status = True, status
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, chunk: bytes, *, is_last: bool = False) -> None:
        self.has_ended = is_last
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not is_last})

    async def answer(self, status: int, headers: RawHeaders, body: bytes = b"") -> None:
        length = [] if status == 304 else [(b"content-length", b"%d" % len(body))]
        await self.start(status, headers + length)
        await self.write(body, is_last=True)

    async def refuse(self, status: int, reason: str) -> None:
        headers = [
            (b"content-type", b"text/plain; charset=utf-8"),
            (b"x-content-type-options", b"nosniff"),
        ]
        await self.answer(status, headers, f"{reason}\n".encode(errors="replace"))
