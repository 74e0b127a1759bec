"""The site that a plan simulates: a synthetic one, or a sample of the running installation."""

from dataclasses import dataclass
from random import Random

from cli.admin_client import AdminClient
from cli.plan.world import Rates, synthetic_rates
from rota.domain.adaptive.choice import Limits
from rota.domain.adaptive.limits import limits_of
from rota.domain.errors import RotaError
from rota.domain.settings.rotation import RotationSettings

# A larger site is simulated at this size, and its renders are scaled up.
MAX_SIMULATED_URLS = 10_000


@dataclass(frozen=True, slots=True)
class Site:
    urls: int
    sample: list[Rates]
    rotation: RotationSettings
    seconds_per_render: float | None = None


def synthetic_site(urls: int, rotation: RotationSettings, random: Random) -> Site:
    limits = limits_of(rotation.default_interval, None, rotation, is_ceiling=False)
    return Site(urls, synthetic_rates(min(urls, MAX_SIMULATED_URLS), limits, random), rotation)


def running_site(client: AdminClient) -> Site:
    found = client.call("GET", "cadence/estimates")
    if not found["with_evidence"]:
        raise RotaError("no URL has been rendered twice yet, so nothing is known; try --synthetic")
    sample = [
        Rates(
            one["change_rate"],
            one["demand"],
            Limits(one["base_s"], one["fastest_s"], one["slowest_s"], one["has_ceiling"]),
            one["route"],
        )
        for one in found["sample"]
    ]
    rotation = RotationSettings.model_validate(found["rotation"])
    return Site(found["urls"], sample, rotation, found["seconds_per_render"])
