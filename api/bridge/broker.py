"""A bridge's retained status message on an MQTT broker."""

import asyncio
import json
import ssl
import time
import uuid
from contextlib import suppress

import aiomqtt

from rota.domain.pausing import QueueStatus
from rota.domain.settings.deployment import Broker

AT_LEAST_ONCE = 1
ANSWER_LIMIT_S = 5
KEEP_ALIVE_S = 15
# JavaScript cannot count beyond this in steps of one.
MAX_UPDATED_TIME = 2**53 - 1


class _TidySocket(ssl.SSLSocket):
    """paho leaves a socket open when its handshake fails, which would be at every retry."""

    def do_handshake(self, block: bool = False) -> None:
        try:
            super().do_handshake(block)
        except OSError:
            self.close()
            raise


def _tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.sslsocket_class = _TidySocket
    return context


def broker_client(broker: Broker) -> aiomqtt.Client:
    return aiomqtt.Client(
        broker.host,
        broker.port,
        username=broker.user,
        password=broker.password,
        # A broker drops the older of two clients with one id, and replicas share a hostname.
        identifier=f"rota{uuid.uuid4().hex[:16]}",
        transport="websockets" if broker.websocket_path else "tcp",
        websocket_path=broker.websocket_path,
        tls_context=_tls_context() if broker.uses_tls else None,
        timeout=ANSWER_LIMIT_S,
        keepalive=KEEP_ALIVE_S,
    )


def _stop_if_cancelled() -> None:
    """On Python 3.11, aiomqtt swallows a cancellation that comes with the broker's answer."""
    task = asyncio.current_task()
    if task and task.cancelling():
        raise asyncio.CancelledError


class StatusTopic:
    """Workers ignore a message dated before the last, so each is dated after all those seen here.

    That covers a clock that was set back, an earlier process, and a replica whose clock is ahead.
    """

    def __init__(self, hostname: str) -> None:
        self._hostname = hostname
        self._name = f"queue_status/{hostname}"
        self._latest_ms = 0

    async def catch_up(self, client: aiomqtt.Client) -> None:
        await client.subscribe(self._name)
        # The retained message follows the first acknowledgement, so it precedes a second one.
        await client.subscribe(self._name)
        _stop_if_cancelled()
        while len(client.messages):
            self._note(await anext(client.messages))

    async def follow(self, client: aiomqtt.Client) -> None:
        """Raises as soon as the connection breaks."""
        async for message in client.messages:
            self._note(message)

    async def publish(self, client: aiomqtt.Client, status: QueueStatus) -> None:
        self._latest_ms = max(self._latest_ms + 1, time.time_ns() // 1_000_000)
        message = {"hostname": self._hostname, "status": status, "updatedTime": self._latest_ms}
        await client.publish(self._name, json.dumps(message), qos=AT_LEAST_ONCE, retain=True)
        _stop_if_cancelled()

    def _note(self, message: aiomqtt.Message) -> None:
        with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            updated_ms = int(json.loads(message.payload)["updatedTime"])
            if self._latest_ms < updated_ms < MAX_UPDATED_TIME:
                self._latest_ms = updated_ms
