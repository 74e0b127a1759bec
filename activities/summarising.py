"""Reads a result's HTML for its summary, and for a fingerprint if its renderer sent none."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

import structlog
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.adaptive.fingerprints import PREFIX, fingerprint_of
from rota.domain.encodings import decode
from rota.domain.events import Event, StagedVariant
from rota.domain.records import Page, UrlState
from rota.domain.summaries import MAX_HTML_BYTES, PageSummary, summarise
from rota.store.bodies import read_bodies

# For all the bodies of a result, whose URL is locked meanwhile.
TIME_LIMIT_S = 10

log = structlog.get_logger()


class _Reading(NamedTuple):
    summary: PageSummary | None = None
    fingerprint: str | None = None


async def with_summaries(
    connection: AsyncConnection, state: UrlState, event: Event
) -> tuple[UrlState, Event]:
    """A body that is stored already is not read again. A page from 0.1.0 gets its summary now."""
    if (result := event.result) is None:
        return state, event
    bodies = {one.device_type: one.body_id for one in reversed(result.variants) if one.body_id}
    # One device's fingerprint stands for all, which halves the cost.
    needs_fingerprint = bodies and not any(variant.fingerprint for variant in result.variants)
    first = min(bodies) if needs_fingerprint else None
    known = {page.body_id: _reading_of(page) for page in _by_device(state) if page.summary}
    if first and not known.get(bodies[first], _Reading()).fingerprint:
        known.pop(bodies[first], None)
    wanted = {*bodies.values(), *(page.body_id for page in state.pages.values())} - known.keys()
    if wanted:
        known |= await _read(connection, state.url, wanted, bodies[first] if first else None)

    def summarised(variant: StagedVariant) -> StagedVariant:
        summary, fingerprint = known.get(variant.body_id or 0, _Reading())
        fingerprint = fingerprint if variant.device_type == first else variant.fingerprint
        return variant.model_copy(update={"page_summary": summary, "fingerprint": fingerprint})

    pages = {
        device: replace(page, summary=page.summary or known.get(page.body_id, _Reading()).summary)
        for device, page in state.pages.items()
    }
    result = result.model_copy(update={"variants": tuple(map(summarised, result.variants))})
    return replace(state, pages=pages), replace(event, result=result)


def _by_device(state: UrlState) -> list[Page]:
    """The first comes last, so that its fingerprint wins where two share a body."""
    return [page for _, page in sorted(state.pages.items(), reverse=True)]


def _reading_of(page: Page) -> _Reading:
    is_ours = page.fingerprint and page.fingerprint.startswith(PREFIX)
    return _Reading(page.summary, page.fingerprint if is_ours else None)


async def _read(
    connection: AsyncConnection, url: str, body_ids: set[int], to_fingerprint: int | None
) -> dict[int, _Reading]:
    readings = {}
    bodies = await read_bodies(connection, body_ids)
    try:
        async with asyncio.timeout(TIME_LIMIT_S):
            for body_id, body in bodies.items():
                is_wanted = body_id == to_fingerprint
                readings[body_id] = await asyncio.to_thread(_read_html, *body, is_wanted)
    except Exception:  # A summary is never worth a render.
        log.exception("summary_failed", url=url)
    return readings


def _read_html(content: bytes, encoding: str, wants_fingerprint: bool) -> _Reading:
    html = decode(content, encoding, stop_after=MAX_HTML_BYTES)
    summary = summarise(html)
    # The fingerprint needs a tree, which takes minutes to build for a page past the limits.
    is_safe = wants_fingerprint and not summary.is_partial
    return _Reading(summary, fingerprint_of(html) if is_safe else None)
