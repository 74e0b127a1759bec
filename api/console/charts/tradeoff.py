"""Renders against stale answers: a point for fixed and for the ladder, and adaptive's curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from api.admin.cadence import ForecastView
from api.console import formats
from api.console.charts.drawing import round_ticks


@dataclass(frozen=True)
class Curve:
    mode: str
    points: list[tuple[float, float]]
    forecasts: Sequence[ForecastView]

    @property
    def line(self) -> str:
        return "M" + "L".join(f"{x} {y}" for x, y in self.points)


@dataclass(frozen=True)
class Tradeoff:
    curves: list[Curve]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def draw_tradeoff(forecasts: Mapping[str, Sequence[ForecastView]]) -> Tradeoff | None:
    points = [point for mode in forecasts.values() for point in mode]
    if not points:
        return None
    across = round_ticks([point.renders_per_hour for point in points], formats.count)
    up = round_ticks([point.stale_hit_share for point in points], formats.share)

    def x(renders: float) -> float:
        return round(100 * renders / across[-1], 2)

    def y(share: float) -> float:
        return round(100 - 100 * share / up[-1], 2)

    return Tradeoff(
        curves=[
            Curve(mode, [(x(one.renders_per_hour), y(one.stale_hit_share)) for one in own], own)
            for mode, own in sorted(forecasts.items())
        ],
        x_ticks=[(x(tick), formats.count(tick)) for tick in across],
        y_ticks=[(y(tick), formats.share(tick)) for tick in up],
    )
