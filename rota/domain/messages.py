"""What passes through Temporal. Saved histories hold these, so only add defaulted fields."""

from dataclasses import dataclass, field

ROTATION_WORKFLOW = "Rotation"


@dataclass(frozen=True)
class OutsideRequest:
    """A `change` or `ask` signal from an outside tool, not yet filed in PostgreSQL."""

    kind: str
    key: str
    """Names the signal, so that running the activity twice files it once."""
    source: str | None = None
    at: str | None = None


@dataclass(frozen=True)
class RotationStart:
    url: str
    requests: list[OutsideRequest] = field(default_factory=list)
    failures: int = 0
    """Activities that failed in a row, which sets the wait before the next try."""


@dataclass(frozen=True)
class NextStep:
    """What a rotation waits for. With no phase the URL has no job, and the rotation ends."""

    phase: str | None
    reason: str
    delay_ms: int | None = None
    until: str | None = None


@dataclass(frozen=True)
class RotationStatus:
    """The answer to the `status` query."""

    url: str
    phase: str | None
    waiting_for: str
    until: str | None
    reason: str
