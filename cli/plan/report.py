"""Runs each cadence mode on one site, and prints how they compare."""

import math
from functools import partial
from random import Random

from rich.progress import Progress, TaskID

from cli.output import console, error_console, print_json, print_rows
from cli.plan.schedulers import SCHEDULERS, Adaptive
from cli.plan.simulation import SCORED_SHARE, simulate
from cli.plan.sites import Site
from cli.plan.world import DAY_S, make_pages
from cli.watching import View, progress_bar
from rota.domain.errors import TooLargeError

DEFAULT_RENDER_S = 4
# A fleet that is always busy has no room for changes, asks and retries.
UTILISATION = 0.7
MAX_RENDERS = 20_000_000
MAX_PRICES = 2000


def report_plan(
    site: Site,
    days: float,
    budget: float | None,
    render_seconds: float | None,
    random: Random,
    *,
    as_json: bool,
) -> None:
    render_s = render_seconds or site.seconds_per_render or DEFAULT_RENDER_S
    if budget is None:
        budget = site.rotation.render_budget_per_hour
    results = _compare(site, days * DAY_S, budget, render_s, random)
    if as_json:
        print_json(results)
    else:
        _print(results, site, days, render_s)


def _compare(
    site: Site, seconds: float, budget: float, render_s: float, random: Random
) -> dict[str, View]:
    scale = site.urls / len(site.sample)
    if (
        max(budget / scale / 3600, sum(1 / one.limits.base for one in site.sample)) * seconds
        > MAX_RENDERS
    ):
        raise TooLargeError(f"that takes over {MAX_RENDERS} renders; plan fewer --days")
    rotation = site.rotation.model_copy(update={"render_budget_per_hour": budget / scale})
    pages = make_pages(site.sample, seconds, random)
    step_s = max(rotation.price_interval.total_seconds(), seconds / MAX_PRICES)
    results = {}
    with progress_bar() as bar:
        for mode, make in SCHEDULERS.items():
            task, scheduler = (
                bar.add_task(mode, total=100),
                make([(one.route, one.limits) for one in site.sample], rotation),
            )
            score = simulate(pages, scheduler, seconds, step_s, partial(_show, bar, task))
            per_second = score.renders * scale / (seconds * SCORED_SHARE)
            results[mode] = {
                "renders": round(score.renders * scale),
                "stale_hit_share": score.stale_hit_share,
                "renders_per_hour": per_second * 3600,
                "slots": math.ceil(per_second * render_s / UTILISATION),
            }
    if isinstance(scheduler, Adaptive) and (last := scheduler.allocation) and last.warning:
        least = math.ceil(last.least_budget_per_hour * scale)
        error_console.print(
            f"warning: the guards need a budget of at least {least} renders an hour", style="yellow"
        )
    return results


def _show(bar: Progress, task: TaskID, share: float) -> None:
    bar.update(task, completed=share * 100)


def _print(results: dict[str, View], site: Site, days: float, render_s: float) -> None:
    console.print(f"{site.urls:,} URLs over {days:g} days, at {round(render_s, 3):g}s a render")
    rows = [
        {
            "mode": mode,
            "renders_an_hour": f"{found['renders_per_hour']:,.0f}",
            "stale_answers": f"{found['stale_hit_share']:.1%}",
            "renderer_slots": found["slots"],
        }
        for mode, found in results.items()
    ]
    print_rows(rows, rows[0])
    fixed, adaptive = results["fixed"], results["adaptive"]
    if fixed["stale_hit_share"] and fixed["renders"]:
        console.print(
            f"Adaptive has {adaptive['stale_hit_share'] / fixed['stale_hit_share']:.0%} of fixed's "
            f"stale answers, for {adaptive['renders'] / fixed['renders']:.0%} of its renders."
        )
