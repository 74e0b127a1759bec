"""The place of worker.py among the layers. import-linter checks the packages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported_by(file):
    return set(re.findall(r"^\s*(?:from|import) (\w+)", file.read_text(), re.MULTILINE))


def test_the_worker_imports_only_the_layers_below_it():
    assert not imported_by(ROOT / "worker.py") & {"api", "cli", "renderer"}


def test_only_the_cli_imports_the_worker():
    packages = ("activities", "api", "cli", "renderer", "rota", "workflows")
    importers = {
        package
        for package in packages
        for file in (ROOT / package).rglob("*.py")
        if "worker" in imported_by(file)
    }
    assert importers == {"cli"}
