"""Starts passes of the change probe, and shows its state."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy.ext.asyncio import AsyncConnection

from api.admin.common import AdminRequest, Author, Instant, admin_router
from api.admin.operations import (
    OperationView,
    Started,
    cancel,
    operation_fields,
    started,
)
from api.services import UsesServices
from rota.domain.errors import ConflictError
from rota.domain.metrics.catalogue import PROBE_ANCHORS, PROBE_RENDER_CHECKS, Metric
from rota.domain.metrics.meter import Sample
from rota.domain.operations import Operation, OperationKind
from rota.domain.probe.clock import next_anchor, next_canary
from rota.domain.probe.guard import Guard
from rota.domain.probe.passes import Pass, PassCounts
from rota.domain.settings import Settings
from rota.domain.settings.probe import ProbeSettings
from rota.domain.settings.probe_rules import ProbeRule
from rota.domain.times import EPOCH
from rota.store.database import read_clock
from rota.store.metrics.rollups import read_totals
from rota.store.operations import read_operation
from rota.store.probe.guards import read_guards
from rota.store.probe.memory import read_ended_pass
from rota.store.probe.passes import begin_pass

PassKind = Literal["sweep", "canary"]

router = admin_router()


class NewPass(AdminRequest):
    kind: PassKind
    dry_run: bool = False


class PassView(PassCounts, OperationView):
    counts: dict[str, int]
    """The sums over all rules."""


class Passes(BaseModel):
    running: PassView | None
    last: PassView | None
    next_at: Instant | None


class FieldView(BaseModel):
    slot: int
    fact: str
    witnessed: int
    disagreed: int
    is_disarmed: bool


class RuleView(BaseModel):
    label: str
    path_pattern: str
    source: str
    invalidate_scope: str | None
    fields: list[FieldView]


class ProbeStatus(BaseModel):
    mode: str
    dry_run: bool
    rules: list[RuleView]
    problems: list[str]
    sweep: Passes
    canary: Passes
    anchors: dict[str, int]
    render_checks: dict[str, int]


@router.post("/probe", status_code=202)
async def start_pass(asked: NewPass, services: UsesServices, author: Author) -> Started:
    """A dry pass only counts. On a live system it writes no baseline either."""
    probe, kind = services.settings.change_probe, OperationKind(asked.kind)
    if not probe.working_rules:
        raise ConflictError("the probe has no rule that works; add one to change_probe.rules")
    if not await begin_pass(services.database, kind, Pass(dry_run=asked.dry_run), author, probe):
        raise ConflictError(f"a {kind} is running; wait for it, or cancel it")
    return started(kind, "", services.settings)


@router.delete("/probe", status_code=204)
async def cancel_pass(kind: PassKind, services: UsesServices) -> None:
    await cancel(services, OperationKind(kind))


@router.get("/probe")
async def probe_status(services: UsesServices) -> ProbeStatus:
    settings, probe = services.settings, services.settings.change_probe
    async with services.database.snapshot() as connection:
        now, guards = await read_clock(connection), await read_guards(connection)
        totals = await read_totals(connection, [PROBE_ANCHORS, PROBE_RENDER_CHECKS])
        return ProbeStatus(
            mode=probe.mode,
            dry_run=probe.dry_run,
            rules=[_rule_view(rule, guards) for rule in probe.working_rules],
            problems=probe.problems,
            sweep=await _passes(connection, OperationKind.SWEEP, _next_sweep(probe, now), settings),
            canary=await _passes(
                connection, OperationKind.CANARY, next_canary(probe, now), settings
            ),
            anchors=_outcomes(totals, PROBE_ANCHORS),
            render_checks=_outcomes(totals, PROBE_RENDER_CHECKS),
        )


def _outcomes(totals: list[Sample], metric: Metric) -> dict[str, int]:
    return {one.labels[0]: round(one.value) for one in totals if one.name == metric.name}


def _next_sweep(probe: ProbeSettings, now: datetime) -> datetime | None:
    if probe.mode == "interval":
        return now + probe.sweep_interval - (now - EPOCH) % probe.sweep_interval
    return next_anchor(probe, now) if probe.mode == "anchored" else None


async def _passes(
    connection: AsyncConnection, kind: OperationKind, next_at: datetime | None, settings: Settings
) -> Passes:
    running, last = None, await read_operation(connection, kind)
    if last and last.is_running:
        running, last = last, await read_ended_pass(connection, kind)
    return Passes(
        running=_pass_view(running, settings) if running else None,
        last=_pass_view(last, settings) if last else None,
        next_at=next_at if settings.change_probe.working_rules else None,
    )


def _pass_view(operation: Operation, settings: Settings) -> PassView:
    counts = PassCounts.model_validate(operation.data).totals
    return PassView(**operation_fields(operation, settings), counts=counts)


def _rule_view(rule: ProbeRule, guards: dict[str, Guard]) -> RuleView:
    counted = [guards.get(key) or Guard(key) for key in rule.guard_keys]
    return RuleView(
        label=rule.label,
        path_pattern=rule.path_pattern.pattern,
        source=rule.source,
        invalidate_scope=rule.invalidate_scope,
        fields=[
            FieldView(
                slot=field.slot,
                fact=field.fact,
                witnessed=guard.witnessed,
                disagreed=guard.disagreed,
                is_disarmed=guard.is_disarmed,
            )
            for field, guard in zip(rule.page_check.fields, counted, strict=True)
        ],
    )
