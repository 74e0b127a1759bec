"""Learns an entity's canonical URL from a result, and hands that URL an adoption."""

from dataclasses import replace
from datetime import datetime, timedelta

import structlog
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.events import AcceptedResult, Event, EventKind
from rota.domain.metrics.catalogue import ADOPTIONS
from rota.domain.rotation.adoption import (
    Entity,
    is_adoptable,
    merge_observation,
    observe_entity,
    wants_adoption,
)
from rota.domain.settings import Settings
from rota.store.database import meter_of
from rota.store.entities import lock_entity, save_entity
from rota.store.outbox import add_events
from rota.store.quotas import take_quota
from rota.store.states import read_state

log = structlog.get_logger()


async def adopt_canonical(
    connection: AsyncConnection, url: str, result: AcceptedResult, settings: Settings, now: datetime
) -> None:
    """A fault here is logged and undone. It never costs the result."""
    try:
        if settings.rotation.adopt_mode != "off" and (
            seen := observe_entity(url, result, settings)
        ):
            async with connection.begin_nested():
                await _learn(connection, url, seen, settings, now)
    except Exception:
        log.exception("adoption_failed", url=url)


async def _learn(
    connection: AsyncConnection, url: str, seen: Entity, settings: Settings, now: datetime
) -> None:
    rotation = settings.rotation
    entity = merge_observation(await lock_entity(connection, seen), seen)
    if wants_adoption(entity, url, rotation, now):
        canonical, _ = await read_state(connection, entity.canonical)
        if is_adoptable(canonical.target):
            if rotation.adopt_mode == "dry_run":
                outcome = "dry_run"
            elif await take_quota(
                connection, "adoption", rotation.adopt_per_hour, timedelta(hours=1)
            ):
                outcome, entity = "done", replace(entity, adopted_at=now)
                event = Event(entity.canonical, EventKind.ADOPTION, f"the canonical of {url}", now)
                await add_events(connection, [event])
            else:
                outcome = "limited"
            meter_of(connection).count(ADOPTIONS, outcome)
            log.info("adoption", url=url, canonical=entity.canonical, result=outcome)
    await save_entity(connection, entity)
