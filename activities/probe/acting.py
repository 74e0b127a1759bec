"""Acts on a change. Like any other, its mark commits with the event that signals the rotation."""

from dataclasses import replace
from datetime import datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.events import EventKind
from rota.domain.probe.judging import with_baseline
from rota.domain.probe.requests import Probe
from rota.domain.rotation.requests import file_change, request_summary
from rota.domain.settings import Settings
from rota.store.probe.states import read_probe_states, save_probe_states
from rota.store.requests import save_and_wake
from rota.store.states import lock_state


async def act(
    connection: AsyncConnection,
    probe: Probe,
    signature: str,
    observed_at: datetime,
    settings: Settings,
    *,
    is_second_try: bool = False,
    is_reprobe: bool = False,
) -> bool:
    """The mark and the baseline commit together, so no crash can hide a change."""
    state, now = await lock_state(connection, probe.url)
    known = (await read_probe_states(connection, [probe.url]))[probe.url]
    has_newer_baseline = known.written_at is not None and known.written_at > observed_at
    is_rendered_since = bool(state.pages) and all(
        page.granted_at > observed_at for page in state.pages.values()
    )
    if state.target is None or (is_second_try and (has_newer_baseline or is_rendered_since)):
        return False
    summary = request_summary(EventKind.CHANGE, f"the probe's rule {probe.rule.label}")
    changed = file_change(state, summary, settings, now)
    await save_and_wake(connection, [(state, changed)], EventKind.CHANGE, summary, now)
    if not has_newer_baseline:
        known = with_baseline(known, probe.rule, signature, now)
    if known.record_at is None or known.record_at <= observed_at:
        known = replace(known, record=None, record_at=None)
    await save_probe_states(
        connection, [replace(known, is_reprobed=known.is_reprobed or is_reprobe)]
    )
    return True
