"""Runs the simulation over many seeds: `python -m bench.simulate --seeds 500`."""

import argparse
import sys
import time
from collections import Counter

from tests.simulation.world import SimulationError, simulate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--days", type=int, default=60, help="simulated days per seed")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    started = time.monotonic()
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        try:
            counts += simulate(seed, options.days)
        except SimulationError as error:
            sys.exit(str(error))
    for what, count in counts.most_common():
        print(f"{count:>12,}  {what}")
    elapsed = time.monotonic() - started
    print(f"{options.seeds} seeds of {options.days} days in {elapsed:.0f} s: every invariant held")


if __name__ == "__main__":
    main()
