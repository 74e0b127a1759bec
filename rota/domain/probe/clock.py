"""When anchors fall and canaries fire, in the site's own time zone."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from rota.domain.settings.probe import CanaryWindow, ProbeSettings
from rota.domain.times import EPOCH

_DAY = timedelta(days=1)


def latest_anchor(probe: ProbeSettings, now: datetime) -> datetime:
    return _latest(probe.anchor_time, probe.anchor_timezone, now)


def next_anchor(probe: ProbeSettings, now: datetime) -> datetime:
    return _next(probe.anchor_time, probe.anchor_timezone, now)


def latest_canary(probe: ProbeSettings, now: datetime) -> datetime | None:
    """The last firing of the window that `now` is in, or of the plain interval outside them."""
    zone, start, interval = probe.anchor_timezone, EPOCH, probe.canary.interval
    for window in probe.canary.schedule:
        if opened := _opened_at(window, zone, now):
            start, interval = opened, window.interval
            break
    return now - (now - start) % interval if interval else None


def next_canary(probe: ProbeSettings, now: datetime) -> datetime | None:
    zone, canary = probe.anchor_timezone, probe.canary
    edges = [_next(edge, zone, now) for one in canary.schedule for edge in (one.start, one.to)]
    intervals = [one for one in (canary.interval, *(w.interval for w in canary.schedule)) if one]
    starts = [now, *edges]
    lasts = [latest_canary(probe, start) or start for start in starts]
    guesses = {*edges, *(last + interval for last in lasts for interval in intervals)}
    return min((at for at in guesses if at > now and latest_canary(probe, at) == at), default=None)


def _opened_at(window: CanaryWindow, zone: str, now: datetime) -> datetime | None:
    """By the calendar, or a window that opens in a skipped hour would stay open for a day."""
    today = now.astimezone(ZoneInfo(zone)).date()
    for day in (today, today - _DAY):
        opened = _on(day, window.start, zone)
        last_day = day if window.start < window.to else day + _DAY
        if opened <= now < _on(last_day, window.to, zone):
            return opened
    return None


def _on(day: date, moment: time, zone: str) -> datetime:
    """A time that the clocks skip falls as long after the jump. One that they repeat falls once."""
    return datetime.combine(day, moment, ZoneInfo(zone)).astimezone(UTC)


def _around(moment: time, zone: str, now: datetime) -> list[datetime]:
    today = now.astimezone(ZoneInfo(zone)).date()
    return [_on(today + days * _DAY, moment, zone) for days in range(-2, 3)]


def _latest(moment: time, zone: str, now: datetime) -> datetime:
    return max(at for at in _around(moment, zone, now) if at <= now)


def _next(moment: time, zone: str, now: datetime) -> datetime:
    return min(at for at in _around(moment, zone, now) if at > now)
