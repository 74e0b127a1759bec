from collections import Counter

import pytest

from rota.domain.rotation import attempt
from tests.simulation.truth import NOTHING_LOST
from tests.simulation.world import SimulationError, simulate

HAZARDS = {
    "applied refile",
    "applied verdict",
    "applied move",
    "parked",
    "heartbeat",
    "filed retirement",
    "no such job",
    "the job has no grant",
    "the grant already has a result",
    "its lease token is void",
    "the job was granted to another worker",
    "it repeats the previous result",
    "its render began before the grant",
}


def test_the_invariants_hold_through_months_of_every_hazard():
    counts = sum((simulate(seed, days=90) for seed in range(4)), Counter())
    assert HAZARDS - counts.keys() == set()


def test_a_seed_repeats_its_run():
    assert simulate(1, days=5) == simulate(1, days=5) != simulate(2, days=5)


def test_a_broken_rule_is_reported_with_its_seed(monkeypatch):
    monkeypatch.setattr(attempt.Attempt, "_was_requested_meanwhile", lambda self, job: False)
    with pytest.raises(SimulationError, match=f"seed 7: {NOTHING_LOST}"):
        simulate(7, days=90)
