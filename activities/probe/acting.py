"""Acts on a change. Like any other, its mark commits with the event that signals the rotation."""

from dataclasses import replace
from datetime import datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.events import EventKind
from rota.domain.probe.judging import with_baseline
from rota.domain.probe.requests import Probe
from rota.domain.probe.signatures import is_status
from rota.domain.probe.statuses import is_rendered_since
from rota.domain.rotation.requests import file_ask, file_change, request_summary
from rota.domain.settings import Settings
from rota.store.probe.states import read_probe_states, save_probe_states
from rota.store.requests import save_and_wake
from rota.store.sightings import is_in_incident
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
    if is_status(signature) and await is_in_incident(connection, probe.url, settings):
        return False  # It opened after the probe was judged.
    state, now = await lock_state(connection, probe.url)
    known = (await read_probe_states(connection, [probe.url]))[probe.url]
    has_newer_baseline = known.written_at is not None and known.written_at > observed_at
    is_overtaken = has_newer_baseline or is_rendered_since(state, observed_at)
    if state.target is None or (is_second_try and is_overtaken):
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


async def ask_about_status(
    connection: AsyncConnection,
    probe: Probe,
    signature: str,
    observed_at: datetime,
    settings: Settings,
) -> str | None:
    """Ask for one render. A status that is still there after it becomes the baseline.

    Returns the event to count, if any.
    """
    state, now = await lock_state(connection, probe.url)
    known = (await read_probe_states(connection, [probe.url]))[probe.url]
    if state.target is None or (known.written_at and known.written_at > observed_at):
        return None
    if known.status_asked_at is None:
        summary = request_summary(EventKind.ASK, f"the probe's rule {probe.rule.label}")
        asked = file_ask(state, summary, settings, now)
        await save_and_wake(connection, [(state, asked)], EventKind.ASK, summary, now)
        await save_probe_states(connection, [replace(known, status_asked_at=now)])
        return "asked"
    if is_rendered_since(state, known.status_asked_at):
        await save_probe_states(connection, [with_baseline(known, probe.rule, signature, now)])
        return "caught_up"
    return None
