"""The shrink guard. A list that suddenly shrinks is more often a broken build than a removal."""

from dataclasses import replace
from datetime import datetime
from fractions import Fraction

from rota.domain.settings.sitemap import SitemapSettings
from rota.domain.sitemaps.records import Sitemap

# During an incident even a small list is doubted, since a broken site often empties its sitemap.
EMPTIED_SHARE = 0.9


def is_sudden_loss(
    lost: int, before: int, sitemap: SitemapSettings, in_incident: bool = False
) -> bool:
    # As a fraction, because 0.57 * 100 is under 57 in floating point.
    ratio = Fraction(str(sitemap.shrink_max_ratio))
    is_emptied = in_incident and lost > EMPTIED_SHARE * before
    return ratio < 1 and (is_emptied or (lost >= sitemap.shrink_min_urls and lost > ratio * before))


def dropped_child_trips(
    owned: int,
    before: int,
    owned_by_all: int,
    index_before: int,
    sitemap: SitemapSettings,
    in_incident: bool = False,
) -> bool:
    """Many small lists can vanish together, so the whole index is judged too."""
    return owned > 0 and (
        is_sudden_loss(owned, before, sitemap)
        or is_sudden_loss(owned_by_all, index_before, sitemap, in_incident)
    )


def judge_shrink(
    stored: Sitemap, version: str | None, sitemap: SitemapSettings, now: datetime
) -> Sitemap:
    """The record with one more refusal, or with none if the shrink is accepted.

    A shrink is real if it survives a later rebuild, or lasts.
    """
    first = stored.first_refused_at
    if first is None:
        return replace(stored, refusals=1, first_refused_at=now, refused_version=version)
    is_late = now >= first + sitemap.shrink_new_version_after
    if stored.refusals >= sitemap.shrink_accept_after and (
        (is_late and version != stored.refused_version) or now >= first + sitemap.shrink_accept_age
    ):
        return without_refusals(stored)
    reference = stored.refused_version if is_late else version
    return replace(stored, refusals=stored.refusals + 1, refused_version=reference)


def without_refusals(stored: Sitemap) -> Sitemap:
    return replace(stored, refusals=0, first_refused_at=None, refused_version=None)
