"""The allowlist of hosts. Nothing outside it is admitted or fetched as a page."""

import re
from collections.abc import Iterable

import ada_url

_ENTRY = re.compile(
    r"(?:https?://)?(?P<wildcard>\*\.)?(?P<host>\[[^\]]+\]|[^\s/?#@:*,\\]+)(?::(?P<port>\d{1,5}))?/?",
    re.IGNORECASE,
)
_DEFAULT_PORTS = {"http": "80", "https": "443"}


def normalise_domain(entry: str) -> str:
    """Spell an entry of `domains` as hosts are spelled in canonical URLs."""
    found = _ENTRY.fullmatch(entry.strip())
    if not found or not ada_url.check_url(f"http://{found['host']}:{found['port'] or 80}"):
        raise ValueError(
            f"{entry!r} is not a domain; write it like shop.example, shop.example:8443 "
            "or *.shop.example"
        )
    host = ada_url.URL(f"http://{found['host']}").hostname
    port = f":{int(found['port'])}" if found["port"] else ""
    return f"{found['wildcard'] or ''}{host}{port}"


def is_allowed(origin: str, domains: Iterable[str]) -> bool:
    """`origin` is a parsed URL's `scheme://host[:port]`, with no default port."""
    scheme, _, host = origin.partition("://")
    spellings = (host, f"{host}:{_DEFAULT_PORTS[scheme]}")
    return any(
        spelling.endswith(entry[1:]) if entry.startswith("*.") else spelling == entry
        for entry in domains
        for spelling in spellings
    )
