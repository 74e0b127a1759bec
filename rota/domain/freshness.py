"""Whether a stored page may be served."""

from datetime import datetime, timedelta
from enum import StrEnum

from rota.domain.records import Page


class ServeStatus(StrEnum):
    HIT = "hit"
    SWR = "swr"
    STALE = "stale"
    MISS = "miss"
    BYPASS = "bypass"
    ERROR = "error"

    @property
    def is_served(self) -> bool:
        return self in (ServeStatus.HIT, ServeStatus.SWR)


def is_wrong(page: Page, last_change_at: datetime | None) -> bool:
    """A comparison, not a flag: nothing but a later render can make the page right again."""
    return last_change_at is not None and page.granted_at < last_change_at


def serve_status(
    page: Page, last_change_at: datetime | None, now: datetime, swr_ttl: timedelta
) -> ServeStatus:
    if is_wrong(page, last_change_at) or now >= page.expires_at + swr_ttl:
        return ServeStatus.STALE
    return ServeStatus.HIT if now < page.expires_at else ServeStatus.SWR
