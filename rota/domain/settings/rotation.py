"""The settings of a URL's rotation."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from rota.domain.settings.fields import Duration, Section

Count = Annotated[int, Field(ge=1, le=10_000)]
CountOrZero = Annotated[int, Field(ge=0, le=10_000)]
Multiplier = Annotated[float, Field(ge=1, le=1000)]


class RotationSettings(Section):
    default_interval: Duration = timedelta(hours=24)
    lease_time: Duration = timedelta(minutes=10)
    max_claim_limit: Count = 25
    fast_retries: CountOrZero = 2
    backoff_factor: Multiplier = 2
    unlisted_penalty: Multiplier = 4
    max_backoff: Duration = timedelta(days=7)
