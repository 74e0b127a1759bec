import re

from rota.domain.records import Phase
from rota.domain.settings.rotation import RotationSettings
from tests.simulation.diagram import DOC, with_fresh_diagram


def test_the_diagram_shows_what_the_rules_do():
    text = DOC.read_text()
    assert text == with_fresh_diagram(text), "run: python -m tests.simulation.diagram"
    assert set(re.findall(r"--> (\w+):", text)) == set(Phase)


def test_the_table_has_every_setting_with_its_default():
    table = DOC.read_text().partition("## Settings")[2]
    documented = dict(re.findall(r"^\| `(\w+)` \| `([^`]+)` \|", table, re.MULTILINE))
    assert documented.keys() == RotationSettings.model_fields.keys()
    assert RotationSettings.model_validate(documented) == RotationSettings()
