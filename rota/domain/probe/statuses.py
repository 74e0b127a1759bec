"""Status changes: probes whose answer has turned into a status signal, such as "gone".

One alone is a change like any other. Many at once may be a bad deploy, and marking them would
withhold the very pages that an incident wants to serve. Those only ask for renders, which show
whether the site means it.
"""

from collections.abc import Sequence
from datetime import datetime

from rota.domain.records import UrlState

MASS_CHANGES = 3
MASS_WINDOW = 6
"""`MASS_CHANGES` among this many probes in a row are a mass change."""


def in_mass_change(earlier: Sequence[bool], latest: Sequence[bool]) -> list[bool]:
    """Each argument says which probes were status changes. Returns which of `latest` are many."""
    changes = [*earlier, *latest]
    is_mass = [False] * len(changes)
    for start in range(len(changes)):
        window = changes[start : start + MASS_WINDOW]
        if sum(window) >= MASS_CHANGES:
            is_mass[start : start + MASS_WINDOW] = window
    return is_mass[len(earlier) :]


def is_rendered_since(state: UrlState, instant: datetime) -> bool:
    return bool(state.pages) and all(page.granted_at > instant for page in state.pages.values())
