"""Counts bad results in a row, by kind."""

from dataclasses import replace

from rota.domain.records import StrikeKind, Target

NO_STRIKE = "no strike, since only a crawler asked"


def add_strike(target: Target, kind: StrikeKind) -> Target:
    strikes = target.strikes + 1 if target.strike_kind is kind else 1
    return replace(target, strikes=strikes, strike_kind=kind)


def strikes_out(target: Target, kind: StrikeKind, limit: int) -> bool:
    """Whether the next strike retires the target.

    One that replaces another kind never does, so the tail of an outage cannot cost a URL.
    """
    return target.strike_kind in (None, kind) and add_strike(target, kind).strikes >= limit


def spare_strike(target: Target) -> Target:
    """For a result that adds none. The site did answer, so a run of failures is over."""
    return replace(target, strikes=0) if target.strike_kind is StrikeKind.FAILURE else target
