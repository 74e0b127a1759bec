"""The settings of the crawler port."""

from datetime import timedelta
from typing import Literal

from pydantic import field_validator

from rota.domain.settings.fields import AnyCase, CountOrZero, Duration, DurationOrZero, Section


class ServeSettings(Section):
    ingress_mode: AnyCase[Literal["prefix", "forwarded", "compat"]] = "prefix"
    path_prefix: str = "/p/"
    swr_ttl: DurationOrZero = timedelta(hours=3)
    origin_timeout: Duration = timedelta(seconds=30)
    discovery_max_targets: CountOrZero = 100_000
    discovery_per_minute: CountOrZero = 600

    @field_validator("path_prefix")
    @classmethod
    def _between_slashes(cls, prefix: str) -> str:
        if not (prefix.startswith("/") and prefix.endswith("/") and prefix.isascii()):
            raise ValueError("must be ASCII, and start and end with /")
        return prefix
