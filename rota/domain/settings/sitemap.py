"""The settings of sitemap walks."""

from datetime import time, timedelta
from typing import Annotated, Literal

from pydantic import Field, field_validator

from rota.domain.devices import MARKER_PRODUCT
from rota.domain.settings.fields import (
    AnyCase,
    Count,
    CountOrZero,
    Duration,
    DurationOrZero,
    Name,
    Section,
    Share,
    TimeOfDay,
    ZoneName,
)

CountOrNoLimit = Annotated[int, Field(ge=-1, le=1_000_000_000)]


class SitemapSettings(Section):
    refresh_interval: Duration = timedelta(hours=24)
    refresh_time: TimeOfDay = time(12)
    timezone: ZoneName = "UTC"
    fetch_timeout: Duration = timedelta(seconds=120)
    user_agent: Name = MARKER_PRODUCT
    full_pass_interval: DurationOrZero = timedelta(hours=24)
    min_interval: Duration = timedelta(hours=6)
    trust_lastmod: bool = True
    filtered_warn_percent: Annotated[float, Field(ge=0, le=100)] = 50

    new_window: DurationOrZero = timedelta(minutes=15)
    new_max_per_walk: CountOrZero = 5000

    shrink_max_ratio: Share = 0.5
    shrink_min_urls: CountOrZero = 1000
    shrink_accept_after: Count = 2
    shrink_new_version_after: DurationOrZero = timedelta(hours=20)
    shrink_accept_age: DurationOrZero = timedelta(hours=48)

    departure_action: AnyCase[Literal["none", "expire", "render"]] = "render"
    departure_max_per_walk: CountOrNoLimit = 5000
    departure_dry_run: bool = False
    arrival_action: AnyCase[Literal["none", "render"]] = "render"
    arrival_max_per_walk: CountOrNoLimit = 5000
    arrival_dry_run: bool = False

    @field_validator("user_agent")
    @classmethod
    def _keeps_the_marker(cls, user_agent: str) -> str:
        if not (MARKER_PRODUCT in user_agent and user_agent.isascii() and user_agent.isprintable()):
            raise ValueError(f"must be ASCII and hold {MARKER_PRODUCT}, which prevents loops")
        return user_agent
