"""One page in a browser context of its own, so that no state passes between renders."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NoReturn

from renderer.cdp import Connection, Message, browser_gone
from renderer.errors import PageError, ProtocolError, ScriptError
from rota.domain.devices import DeviceProfile
from rota.domain.text import one_line

_NAVIGATED_AWAY = ("navigated or closed", "context was destroyed", "Cannot find", "was collected")


class DocumentReplacedError(Exception):
    """The page navigated while a script of ours was running in it."""


class Tab:
    def __init__(self, connection: Connection, session: str, frame_id: str) -> None:
        self.frame_id = frame_id
        self._connection = connection
        self._session = session
        self._failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._handlers: dict[str, list[Callable[[Message], None]]] = {}
        self.on("Inspector.targetCrashed", lambda _: self._fail(_crash()))
        self.on(
            "Page.javascriptDialogOpening",
            lambda _: self.send("Page.handleJavaScriptDialog", accept=True),
        )

    def on(self, event: str, handler: Callable[[Message], None]) -> None:
        self._handlers.setdefault(event, []).append(handler)

    def dispatch(self, event: str, params: Message) -> None:
        try:
            for handler in self._handlers.get(event, ()):
                handler(params)
        except Exception as error:  # It would end the connection, which other pages share.
            self._fail(error)

    def send(self, method: str, /, **params: Any) -> None:
        self._connection.send(method, self._session, **params)

    async def call(self, method: str, /, **params: Any) -> Message:
        return await self._connection.call(method, self._session, **params)

    async def evaluate(self, function: str, *arguments: Any) -> Any:
        try:
            answer = await self.call(
                "Runtime.evaluate",
                expression=invocation(function, *arguments),
                awaitPromise=True,
                returnByValue=True,
            )
        except ProtocolError as error:
            if any(sign in str(error) for sign in _NAVIGATED_AWAY):
                raise DocumentReplacedError from error
            raise _crash() if "crashed" in str(error) else ScriptError(str(error)) from error
        if thrown := answer.get("exceptionDetails"):
            raise ScriptError(
                one_line(thrown.get("exception", {}).get("description") or thrown["text"])
            )
        return answer["result"].get("value")

    async def watch(self) -> NoReturn:
        """Raises when the page or its browser dies, or one of its events cannot be handled."""
        endings: list[asyncio.Future[Any]] = [self._failure, self._connection.reading]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        raise browser_gone() if self._connection.reading.done() else self._failure.result()

    def _fail(self, error: Exception) -> None:
        if not self._failure.done():
            self._failure.set_result(error)


def invocation(function: str, *arguments: Any) -> str:
    """Arguments travel as JSON, so that a user's text can never become code."""
    return f"({function.rstrip().removesuffix(';')}\n)(...{json.dumps(arguments)})"


@asynccontextmanager
async def open_tab(connection: Connection, device: DeviceProfile) -> AsyncIterator[Tab]:
    context = await connection.call("Target.createBrowserContext")
    session = ""
    try:
        connection.send("Browser.setDownloadBehavior", behavior="deny", **context)
        target = await connection.call("Target.createTarget", url="about:blank", **context)
        session = (await connection.call("Target.attachToTarget", flatten=True, **target))[
            "sessionId"
        ]
        tab = Tab(connection, session, target["targetId"])
        connection.handlers[session] = tab.dispatch
        tab.send("Page.enable")
        tab.send("Emulation.setUserAgentOverride", userAgent=device.user_agent)
        tab.send(
            "Emulation.setDeviceMetricsOverride",
            width=device.width,
            height=device.height,
            screenWidth=device.width,
            screenHeight=device.height,
            deviceScaleFactor=1,
            mobile=device.is_mobile,
        )
        if device.is_mobile:
            tab.send("Emulation.setTouchEmulationEnabled", enabled=True)
        yield tab
    finally:
        connection.handlers.pop(session, None)
        connection.send("Target.disposeBrowserContext", **context)


def _crash() -> PageError:
    return PageError("PAGE_CRASHED", "the page crashed, most likely by running out of memory")
