"""What a crawler's request can set off afterwards: discovery, reopening and healing."""

from datetime import datetime, timedelta

from sqlalchemy import select

from rota.domain.events import Event, EventKind
from rota.domain.pausing import ALL
from rota.domain.records import UrlState
from rota.domain.rotation.requests import file_change
from rota.domain.serving.discovery import may_reopen
from rota.domain.serving.invalidation import heal
from rota.domain.settings import Settings
from rota.store.admissions import admit
from rota.store.database import Database
from rota.store.outbox import add_events
from rota.store.pauses import PAUSE_SCOPES
from rota.store.quotas import take_discovery_place, take_quota
from rota.store.states import lock_state, save_states

_MINUTE = timedelta(minutes=1)


async def note_live_page(
    database: Database, url: str, settings: Settings, *, may_admit: bool
) -> str | None:
    """The origin has a page here. Returns what came of that, if anything did."""
    rotation = settings.rotation
    async with database.transaction() as connection:
        state, now = await lock_state(connection, url)
        if may_reopen(state, settings, now):
            if rotation.reopen_mode == "dry_run":
                return "reopen_dry_run"
            if not await take_quota(connection, "reopen", rotation.reopen_per_minute, _MINUTE):
                return "reopen_limited"
            summary = "change from a crawler's visit: the origin has the page again"
            await save_states(connection, [(state, file_change(state, summary, settings, now))])
            await add_events(connection, [Event(url, EventKind.CHANGE, summary, now)])
            return "reopen_done"
        if state.target or not may_admit:
            return None
        if not await take_discovery_place(connection, settings.serve):
            return "discovery_limited"
    await admit(database, [url], settings, spread=True)
    return "discovery_done"


async def heal_url(database: Database, url: str, epoch: datetime, settings: Settings) -> str:
    async with database.transaction() as connection:
        if ((await connection.execute(select(PAUSE_SCOPES))).scalar() or {}).get(ALL):
            return "heal_paused"
        state, now = await lock_state(connection, url)
        healed = heal(state, epoch, settings, now)
        if not isinstance(healed, UrlState):
            return f"heal_{healed}"
        if not await take_quota(connection, "heal", settings.invalidation.heal_per_minute, _MINUTE):
            return "heal_throttled"
        await save_states(connection, [(state, healed)])
        await add_events(
            connection, [Event(url, EventKind.REFRESH, "healing an invalidated page", now)]
        )
    return "heal_done"
