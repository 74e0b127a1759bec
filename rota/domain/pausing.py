"""Whether a bridge grants jobs. A pause stops nothing else: timers, results and serving go on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

ALL = "all"
MAX_SCOPE_CHARS = 253

_HOSTNAME = re.compile(r"[a-z0-9_.-]+|\[[0-9a-f:]+\]")


class QueueStatus(StrEnum):
    """What a bridge tells the fleet. The first that fits applies."""

    PAUSED = "paused"
    UNREADY = "unready"
    QUEUED = "queued"
    EMPTY = "empty"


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


def normalise_scope(raw: str) -> str:
    """Spell a scope as a bridge spells its hostname. Raises `ValueError` if none could match."""
    scope = raw.strip().lower()
    if len(scope) > MAX_SCOPE_CHARS or not _HOSTNAME.fullmatch(scope):
        raise ValueError(f"must be {ALL}, or a bridge's hostname with no scheme or port")
    return scope


def queue_status(pause: Pause, has_due_jobs: bool | None) -> QueueStatus:
    """`has_due_jobs` is None if the jobs cannot be read."""
    if pause.paused:
        return QueueStatus.PAUSED
    if has_due_jobs is None:
        return QueueStatus.UNREADY
    return QueueStatus.QUEUED if has_due_jobs else QueueStatus.EMPTY
