"""Whether a bridge grants jobs. A pause stops nothing else: timers, results and serving go on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

ALL = "all"


@dataclass(frozen=True, slots=True)
class Pause:
    paused: bool
    source: Literal["node", "cluster", "default"]


def pause_of(hostname: str, scopes: Mapping[str, bool]) -> Pause:
    """A bridge's own hostname beats `all`. With both unset, it runs."""
    if hostname in scopes:
        return Pause(scopes[hostname], "node")
    if ALL in scopes:
        return Pause(scopes[ALL], "cluster")
    return Pause(False, "default")
