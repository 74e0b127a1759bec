"""Which rule covers a URL, and the request that probes it."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from rota.domain.settings.probe_rules import CAPTURE, ProbeRule


class Probe(NamedTuple):
    url: str
    """The page's. The request may go elsewhere."""
    rule: ProbeRule

    @property
    def address(self) -> str:
        return self._filled(self.rule.request.url_template) if self.rule.request else self.url

    @property
    def body(self) -> bytes | None:
        request = self.rule.request
        return self._filled(request.body).encode() if request and request.body else None

    def _filled(self, template: str) -> str:
        found = self.rule.path_pattern.search(split_url(self.url)[1])
        assert found is not None
        # A canonical path has escapes already, and they must not be escaped again.
        return CAPTURE.sub(lambda used: quote(found[int(used[1])] or "", safe="%"), template)


def split_url(url: str) -> tuple[str, str]:
    """The origin and the path of a canonical URL."""
    path_start = url.index("/", len("https://"))
    return url[:path_start], url[path_start:].partition("?")[0]


def rule_for(url: str, rules: Sequence[ProbeRule]) -> ProbeRule | None:
    path = split_url(url)[1] if rules else ""
    for rule in rules:
        if rule.path_pattern.search(path):
            return rule
    return None
