"""Stores rendered pages, and starts the next cycle after a full success."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from rota.domain.events import Decision, StagedVariant
from rota.domain.fleet.envelope import is_indexable
from rota.domain.records import Page, Phase, Target, TargetState, UrlState
from rota.domain.rotation.attempt import Attempt
from rota.domain.rotation.cadence import Pace
from rota.domain.rotation.readiness import compare_counts
from rota.domain.text import one_line
from rota.domain.versions import following


def store_pages(
    attempt: Attempt, variants: Sequence[StagedVariant], cadence: timedelta
) -> tuple[UrlState, str]:
    """The new state, and a note on any page that has less content than it used to."""
    state, result = attempt.state, attempt.result
    pages, target, shortfalls = dict(state.pages), state.target, []
    with_body = [variant for variant in variants if variant.body_id is not None]
    for device, variant in {v.device_type: v for v in reversed(with_body)}.items():
        assert variant.body_id is not None
        if device in pages and pages[device].granted_at > result.began_at:
            continue  # Only a later render replaces a page.
        page = Page(
            url=state.url,
            device=device,
            status=variant.status_code or 200,
            headers=variant.headers,
            meta_headers=variant.meta_headers,
            body_id=variant.body_id,
            is_indexable=is_indexable(variant, state.url, attempt.settings),
            fingerprint=variant.fingerprint,
            granted_at=result.began_at,
            rendered_at=result.rendered_at,
            expires_at=result.rendered_at + cadence,
            summary=variant.page_summary,
            problems=tuple(variant.problems),
        )
        pages[device] = following(pages.get(device), page)
        if target and variant.readiness and variant.readiness.learned:
            expectation, short = compare_counts(
                target.expectations.get(device),
                variant.readiness.learned,
                attempt.settings.rotation,
            )
            target = replace(target, expectations={**target.expectations, device: expectation})
            shortfalls += [f"{name} on {device}" for name in short]
    note = f" (short of {one_line(', '.join(shortfalls), 80)})" if shortfalls else ""
    return replace(state, pages=pages, target=target), note


def clear_record(attempt: Attempt, target: Target) -> Target:
    """Reset the strikes. A suppressed target needs proof that its page is indexable again."""
    if target.state is TargetState.SUPPRESSED and not any(
        is_indexable(variant, target.url, attempt.settings) for variant in attempt.result.variants
    ):
        return target
    return target.reactivated()


def succeed(attempt: Attempt, pace: Pace, summary: str, due_by: datetime | None = None) -> Decision:
    """`due_by` is when a page that this result did not replace needs its render."""
    before = attempt.state.target
    if before is None:
        return attempt.finish(f"{summary}: one-off done")
    target = clear_record(attempt, before)
    if target.state is not before.state:
        summary += ", suppression lifted"
    if attempt.is_one_off:
        return attempt.with_state(attempt.state.with_target(target)).finish(
            f"{summary}: one-off done"
        )
    target = replace(target, rung=pace.moved_rung or target.rung)
    attempt = attempt.with_state(attempt.state.with_target(target))
    job = attempt.job or attempt.state.job
    assert job is not None
    job = replace(
        job, changed_at=None, demand_period=None, listed=target.listed, cadence=pace.cadence
    )
    job = replace(job, learned=pace.learned) if pace.learned else job
    due_at = attempt.result.rendered_at + pace.cadence
    return attempt.put_off(job, Phase.CADENCE, min(due_at, due_by or due_at), f"{summary}: cadence")
