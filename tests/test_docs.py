import re
from pathlib import Path

import pytest

from docs.reference import generate
from rota.domain.settings.layers import KEYS

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


def test_the_references_are_current():
    for name, text in generate.pages().items():
        assert (generate.FOLDER / name).read_text() == text, (
            "run: python -m docs.reference.generate"
        )


def test_every_setting_is_explained_somewhere():
    prose = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [key for key in KEYS if not re.search(rf"\b{key.rpartition('.')[2]}\b", prose)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_exist(page):
    text = page.read_text()
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    known = dict(generate.commands())
    for line in re.findall(r"(?:^|`)(rota [a-z][^`#\n]*)", text, re.MULTILINE):
        words = line.split()
        matches = [
            name for name in known if name.split()[: len(words)] == words[: len(name.split())]
        ]
        assert matches, line
        flags = {
            flag for one in known[matches[0]].params for flag in (*one.opts, *one.secondary_opts)
        }
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", line)) <= flags, line
