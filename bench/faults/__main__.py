"""Kills, freezes and cuts off each kind of process under traffic: python -m bench.faults"""

import argparse
import asyncio
import shutil
import sys
from pathlib import Path
from tempfile import mkdtemp

from bench.faults.campaign import run_campaign

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
parser.add_argument("--faults", type=int, default=20)
parser.add_argument("--plant", action="store_true", help="break eviction; the checker must object")
arguments = parser.parse_args()

is_wrong = False
for seed in arguments.seeds:
    folder = Path(mkdtemp(prefix="rota-faults-"))
    found, counts = asyncio.run(
        run_campaign(folder, seed, arguments.faults, is_planted=arguments.plant)
    )
    print(f"seed {seed}: {len(found)} violations after {arguments.faults} faults; {dict(counts)}")
    print(*found[:10], sep="\n", end="\n" if found else "", flush=True)
    if bool(found) == arguments.plant:
        shutil.rmtree(folder)
    else:
        is_wrong = True
        print(f"its logs are in {folder}")
sys.exit(is_wrong)
