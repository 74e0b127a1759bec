import pytest

from rota.domain.events import EventKind
from rota.domain.records import Target, UrlState
from tests.support.rules import (
    GOOD,
    NOINDEX,
    NOON,
    NOT_FOUND,
    SITEMAP,
    URL,
    Rotation,
    span,
    without_target,
)


@pytest.mark.parametrize(
    ("variant", "sitemap", "reason", "recheck", "limit"),
    [
        (NOT_FOUND, SITEMAP, "http-gone", "14d", 2),
        ({**NOT_FOUND, "statusCode": 410}, SITEMAP, "http-gone", "14d", 2),
        (NOT_FOUND, None, "http-gone", "14d", 1),
        ({**NOT_FOUND, "statusCode": 400}, None, "http-error", "7d", 4),
        ({**NOT_FOUND, "reason": None}, None, "non-indexable", "7d", 4),
        (NOINDEX, SITEMAP, "noindex", "7d", 4),
    ],
)
def test_each_grade_has_its_recheck_and_its_limit(variant, sitemap, reason, recheck, limit):
    rotation = Rotation(Target(URL, sitemap_url=sitemap))
    for strikes in range(1, limit):
        rotation.render(variant)
        target, job = rotation.state.target, rotation.job
        assert (target.suppressed_reason, target.strikes) == (reason, strikes)
        assert (job.wait, job.wake_at) == ("recheck", rotation.now + span(recheck))
    rotation.render(variant)
    assert rotation.state == UrlState(URL)


def test_suppression_clears_the_pages_the_rung_and_the_marks():
    rotation = Rotation(Target(URL, rung=span("6h")))
    rotation.render(GOOD, GOOD)
    rotation.change()
    rotation.ask()
    rotation.render({**NOINDEX, "declaredCanonical": "/p/2"})
    target, job = rotation.state.target, rotation.job
    assert (rotation.state.pages, target.rung) == ({}, None)
    assert (job.changed_at, job.urgent_at, target.suppressed_canonical) == (None, None, "/p/2")


@pytest.mark.parametrize(
    ("indexable", "state", "strikes"),
    [((None, True), "active", 0), ((None, None), "suppressed", 1), ((False,) * 2, "suppressed", 1)],
)
def test_only_an_indexable_render_lifts_it(indexable, state, strikes):
    rotation = Rotation()
    rotation.render(NOINDEX)
    rotation.render(*({**GOOD, "isIndexable": value} for value in indexable))
    assert (rotation.state.target.state, rotation.state.target.strikes) == (state, strikes)


@pytest.mark.parametrize(("delay", "state"), [("0", "suppressed"), ("1h", "active")])
def test_only_a_refile_begun_after_the_verdict_lifts_it(delay, state):
    rotation = Rotation()
    rotation.render(NOINDEX)
    rotation.wait("2h")
    rotation.receive(EventKind.REFILE, GOOD, GOOD, began=NOON + span(delay))
    assert (rotation.state.target.state, bool(rotation.state.pages)) == (state, state == "active")


@pytest.mark.parametrize(("variant", "strikes"), [(NOT_FOUND, None), (NOINDEX, 1)])
def test_with_no_target_every_verdict_but_gone_is_remembered(variant, strikes):
    rotation = without_target()
    rotation.receive(EventKind.VERDICT, variant, began=NOON)
    target = rotation.state.target
    assert (target and target.strikes, bool(rotation.job)) == (strikes, bool(strikes))
