"""Fingerprints a result from a renderer that sends none, when its rotation applies it."""

import asyncio
from dataclasses import replace

import structlog
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.adaptive.fingerprints import fingerprint_of
from rota.domain.encodings import decode
from rota.domain.events import Event, EventKind
from rota.store.bodies import read_staged_body

# A larger page would hold its URL's lock for too long, and goes without.
MAX_HTML_BYTES = 8 * 1024 * 1024
TIME_LIMIT_S = 5

log = structlog.get_logger()


async def with_fingerprint(connection: AsyncConnection, event: Event) -> Event:
    """One device stands for all, which halves the cost."""
    result = event.result
    if event.kind is not EventKind.RESULT or not (result and result.body_ids):
        return event
    if any(variant.fingerprint for variant in result.variants):
        return event
    first = min((one for one in result.variants if one.body_id), key=lambda one: one.device_type)
    body = await read_staged_body(connection, first.body_id or 0, MAX_HTML_BYTES)
    if body is None:
        return event
    try:
        async with asyncio.timeout(TIME_LIMIT_S):
            fingerprint = await asyncio.to_thread(lambda: fingerprint_of(decode(*body)))
    except Exception:  # A fingerprint is never worth a render.
        log.exception("fingerprint_failed", url=event.url)
        return event
    taken = first.model_copy(update={"fingerprint": fingerprint})
    variants = tuple(taken if one is first else one for one in result.variants)
    return replace(event, result=result.model_copy(update={"variants": variants}))
