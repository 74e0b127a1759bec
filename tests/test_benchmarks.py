"""The benchmarks take hours, so nothing else would notice one that has rotted or been forgotten."""

import re
from importlib import import_module

from tests.support.commands import REPOSITORY

BENCH = REPOSITORY / "bench"
# Programs that a benchmark starts.
CONTENDERS = {"bare_rotation", "render_engine"}


def test_make_bench_runs_every_benchmark_and_the_docs_give_its_figures():
    programs = {file.stem for file in BENCH.glob("*.py") if "__main__" in file.read_text()}
    programs |= {file.parent.name for file in BENCH.glob("*/__main__.py")}
    makefile = (REPOSITORY / "Makefile").read_text().replace("\\\n", "")
    listed = re.search(r"^BENCHMARKS := (.*)", makefile, re.MULTILINE)[1].split()
    documented = re.findall(
        r"^## .*`bench\.(\w+)`", (REPOSITORY / "docs/performance.md").read_text(), re.MULTILINE
    )
    assert set(listed) == set(documented) == programs - CONTENDERS


def test_every_benchmark_imports():
    for file in BENCH.glob("*.py"):
        assert import_module(f"bench.{file.stem}").__doc__
