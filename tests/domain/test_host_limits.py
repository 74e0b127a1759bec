from datetime import UTC, datetime, timedelta

import pytest

from rota.domain.fleet.wire import Variant
from rota.domain.host_limits import HostLoad, grant_cost, room, slowed_until
from rota.domain.settings.rotation import HostLimitSettings

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
URL = "https://shop.example/p/1"


def at(seconds):
    return None if seconds is None else NOON + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("per_minute", "leases", "drained", "slowed", "expected"),
    [
        (600, 0, None, None, (50, "renders_at_once")),
        (600, 48, -5, -5, (2, "renders_at_once")),
        (600, 70, None, None, (0, "renders_at_once")),
        (60, 0, None, None, (10, "renders_per_minute")),
        (60, 0, 6.5, None, (3, "renders_per_minute")),
        (60, 0, 60, None, (0, "renders_per_minute")),
        (1, 0, None, None, (1, "renders_per_minute")),
        (1, 0, 0.1, None, (0, "renders_per_minute")),
        (10**9, 0, 1, None, (50, "renders_at_once")),
        (600, 0, None, 1, (0, "retry_after")),
    ],
)
def test_room(per_minute, leases, drained, slowed, expected):
    limits = HostLimitSettings(renders_at_once=50, renders_per_minute=per_minute)
    assert room(HostLoad(leases, at(drained), at(slowed)), limits, NOON) == expected


@pytest.mark.parametrize(("per_minute", "burst"), [(1, 1), (7, 1), (100, 16), (12_000, 2000)])
def test_a_greedy_fleet_gets_the_rate_and_one_burst(per_minute, burst):
    limits, drained_at, granted = HostLimitSettings(renders_per_minute=per_minute), NOON, 0
    for tenth in range(6001):
        now = at(tenth / 10)
        places, _ = room(HostLoad(0, drained_at), limits, now)
        drained_at = max(drained_at, now) + places * grant_cost(limits)
        granted += places
    assert 9.9 * per_minute <= granted <= 10 * per_minute + burst


def answer(status, header, **fields):
    return Variant(status_code=status, headers={"Retry-After": header}, **fields)


@pytest.mark.parametrize(
    ("variants", "seconds"),
    [
        ([answer(429, "7")], 7),
        ([answer(503, "Tue, 01 Jan 2030 12:01:00 GMT")], 60),
        ([answer(503, "7"), answer(200, "99"), answer(429, " 20 ")], 20),
        ([answer(503, "30\n30")], 30),
        *(([answer(503, huge)], 300) for huge in ("3600", "9" * 9000)),
        ([answer(503, "Fri, 31 Dec 9999 23:59:59 -2300")], 300),
        *(([answer(503, junk)], None) for junk in ("", "0", "-5", "1e3", "nan", "²", "soon")),
        ([answer(503, "Tue, 01 Jan 2030 11:00:00 GMT")], None),
        *(([answer(status, "7")], None) for status in (200, 301, 500, None)),
        ([answer(503, "7", redirected_to="https://shop.example/maintenance")], 7),
        ([answer(503, "7", redirected_to="https://login.example/")], None),
        ([answer(503, "7", redirected_to="about:blank")], None),
        ([Variant(status_code=503)], None),
    ],
)
def test_retry_after_slows_the_host(variants, seconds):
    assert slowed_until(URL, variants, NOON) == at(seconds)
