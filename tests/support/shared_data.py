import json
from pathlib import Path

import pytest

DATA = Path(__file__).parents[3] / "shared" / "data"


def outside_cases(name):
    """Test parameters from a file of outside data, which is kept beside the repository."""
    if not (DATA / name).exists():
        return [pytest.param(None, marks=pytest.mark.skip(f"the outside file {name} is absent"))]
    return json.loads((DATA / name).read_text())
