"""What Rota keeps of each sitemap document, and of a walk's unfinished work."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from rota.domain.sitemaps.documents import Kind

ENTRIES_KEPT = 500


@dataclass(frozen=True, slots=True)
class Sitemap:
    url: str
    root_url: str
    parent_url: str | None = None
    kind: Kind | None = None
    """None until it has been read."""
    validator: Sequence[str] | None = None
    """The name and value of the header that makes the next fetch conditional."""
    version: str | None = None
    read_at: datetime | None = None
    entry_count: int = 0
    entries: Sequence[str] = ()
    """All of an index's children, but only the first of a list's URLs."""
    routes: Sequence[str] = ()
    route_fingerprint: str | None = None
    refusals: int = 0
    first_refused_at: datetime | None = None
    refused_version: str | None = None
    is_dropped: bool = False
    is_deleted: bool = False
    owned_count: int | None = None
    """How many of its entries became or stayed its targets. None if 0.1.0 read it last."""


class Reading(StrEnum):
    """What came of a document in one walk."""

    READ = "read"
    NOT_MODIFIED = "not_modified"
    FAILED = "failed"
    SKIPPED = "skipped"
    DROPPED = "dropped"


@dataclass(frozen=True, slots=True)
class WalkedDocument:
    url: str
    parent_url: str | None
    level: int
    """How many indexes are above it."""
    reading: Reading | None = None
    entries_before: int = 0
    """For an index, the entries of all lists below it when the walk reached it."""


class ErrandKind(StrEnum):
    ASK = "ask"
    BULK = "bulk"
    REFRESH = "refresh"
    DEPARTURE = "departure"
    ACTION = "action"
    """A departure that waits for its turn at the budget."""
    ARRIVAL = "arrival"
    SEARCH = "search"
    """Its URL is that of a list which may hold candidates."""


@dataclass(frozen=True, slots=True)
class Errand:
    """Something that a walk has yet to do about one URL."""

    kind: ErrandKind
    url: str
    owner: str | None = None
    route: str | None = None
    outcome: str | None = None
    """Set on a departure that an earlier stage has decided."""
    turn: int = 0


class HoldReason(StrEnum):
    FAILED_CHILD = "failed_child"
    REFUSED_SHRINK = "refused_shrink"
    BUDGET = "budget"
