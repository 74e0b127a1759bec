"""What one device's render says about the page, and what it says only about the origin."""

from rota.domain.events import AcceptedResult, StagedVariant
from rota.domain.fleet.wire import Outcome
from rota.domain.settings import Settings
from rota.domain.urls import BadUrlError, Location, locate

_AUTH_STATUSES = (401, 403)
_TRANSIENT_STATUSES = (408, 429)


def is_origin_trouble(variant: StagedVariant) -> bool:
    """An auth or transient status. Stock workers report these as not indexable."""
    status = variant.status_code or 0
    return status >= 500 or status in _AUTH_STATUSES + _TRANSIENT_STATUSES


def is_retryable(variant: StagedVariant) -> bool:
    return variant.outcome == Outcome.ERROR and bool(variant.error and variant.error.retryable)


def destination_of(variant: StagedVariant, url: str, settings: Settings) -> Location | None:
    """Where the variant ended, if that is another valid URL."""
    try:
        location = locate(variant.redirected_to, settings) if variant.redirected_to else None
    except BadUrlError:
        return None
    return location if location and location.url != url else None


def has_left(variant: StagedVariant, url: str, settings: Settings) -> bool:
    """Whether the variant ended anywhere but on the URL, a browser's error page included."""
    try:
        return (
            bool(variant.redirected_to) and locate(str(variant.redirected_to), settings).url != url
        )
    except BadUrlError:
        return True


def failures_in(result: AcceptedResult) -> list[StagedVariant]:
    """The variants that are not rendered, then the asked devices that have no variant."""
    posted = {variant.device_type for variant in result.variants}
    return [variant for variant in result.variants if variant.outcome != Outcome.RENDERED] + [
        StagedVariant(device_type=device, outcome=Outcome.ERROR, reason="not-attempted")
        for device in result.asked_devices
        if device not in posted
    ]
