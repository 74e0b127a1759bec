"""Listening sockets, with a refusal that names the setting to change."""

import errno
import socket

from rota.domain.errors import RotaError
from rota.process.config import variable_for

_BACKLOG = 2048


def listen(host: str, port: int, setting: str, *, is_shared: bool = False) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, reuse_port=is_shared
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise RotaError(
                f"port {port} is in use; stop what listens there, "
                f"or set {setting} ({variable_for(setting)}) to another port"
            ) from None
        raise RotaError(
            f"cannot listen on {host}:{port}: {error.strerror}; check server.host and {setting}"
        ) from None
    # Connections inherit it. Not every event loop sets it, and a streamed answer would stall 40 ms.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def free_port(preferred: int = 0) -> int:
    """A loopback port that nothing listens on: `preferred`, if that is free."""
    try:
        with socket.create_server(("127.0.0.1", preferred)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        if not preferred:
            raise
        return free_port()
