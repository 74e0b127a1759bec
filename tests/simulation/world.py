"""One seeded run: a site, a fleet, crawlers and an operator, with the invariants at every step."""

from dataclasses import replace
from datetime import timedelta
from random import Random

from rota.domain.records import Target, Visits
from rota.domain.rotation.demand import oldest_kept_slice, slice_start
from tests.simulation.clock import Clock
from tests.simulation.fleet import Fleet
from tests.simulation.origin import URLS, Origin
from tests.simulation.service import Service
from tests.simulation.truth import Truth
from tests.support.rules import NOON, SITEMAP, settings_with

_SECONDS_BETWEEN_STIRS = 6 * 3600


class SimulationError(AssertionError):
    pass


class World:
    def __init__(self, seed):
        random = self._random = Random(seed)
        self._settings = settings_with(
            rotation={
                "cadence_mode": random.choice(("fixed", "ladder")),
                "default_interval": random.choice(("12h", "24h", "96h")),
                "fast_retries": random.choice((0, 2, 2)),
            }
        )
        self.clock = Clock(random)
        self._origin = Origin(random)
        self._truth = Truth(self._settings)
        self.service = Service(self._settings, self.clock, random, self._truth)
        fleet = Fleet(self._settings, self.clock, random, self._origin, self.service)
        self.service.on_claimable = fleet.poll_at
        fleet.on_render = self._race
        for url in URLS:
            self._admit(url)
        self._stir()

    def step(self):
        self.clock.step()
        service = self.service
        service.counts["steps"] += 1
        for url, state in service.states.items():
            pending = [event for event, _ in service.outbox[url]]
            self._truth.check(state, service.timers[url], pending, self.clock.now)

    def _stir(self):
        self._disturb(self._random.choice(URLS))
        self.clock.within(_SECONDS_BETWEEN_STIRS, self._stir)

    def _race(self, url):
        """Left to chance, hardly anything would happen during a render."""
        for _ in range(self._random.choice((0, 0, 0, 1, 2))):
            page = self._origin.pages[url]
            victim = self._random.choice((url, url, page.destination or url))
            self.clock.within(self._random.choice((2, 40)), self._disturb, victim)

    def _disturb(self, url):
        weights = {
            self._edit: 6,
            self._ask: 5,
            self._origin.swing: 4,
            self._admit: 4,
            self._crawl: 4,
            self.service.retire: 0.5,
        }
        (action,) = self._random.choices(list(weights), list(weights.values()))
        action(url)

    def _edit(self, url):
        version = self._origin.edit(url)
        for _ in range(self._random.choice((0, 1, 1, 1, 1, 2))):
            self.clock.within(self._random.choice((1, 1, 600)), self.service.change, url, version)

    def _ask(self, url):
        self.service.ask(url, self._random.choice((None, None, "tablet")))

    def _admit(self, url):
        target = Target(url, sitemap_url=self._random.choice((None, SITEMAP)))
        self.service.admit(target, spread=self._random.random() < 0.5)

    def _crawl(self, url):
        state, rotation, now = self.service.states[url], self._settings.rotation, self.clock.now
        slices = {slice_start(now, rotation), *(state.visits.slices if state.visits else ())}
        kept = sorted(start for start in slices if start >= oldest_kept_slice(now, rotation))
        self.service.states[url] = replace(state, visits=Visits(NOON, kept))


def simulate(seed, days):
    """How often each thing happened. A failure names the seed and the steps that led to it."""
    world = World(seed)
    end = NOON + timedelta(days=days)
    try:
        while world.clock.now < end:
            world.step()
    except Exception as error:
        steps = "\n".join(" ".join(map(str, entry)) for entry in world.service.log)
        raise SimulationError(
            f"seed {seed}: {error}\n"
            f"Repeat it: python -m bench.simulate --first-seed {seed} --seeds 1 --days {days}\n"
            f"{steps}"
        ) from error
    return world.service.counts
