"""The settings of the change probe."""

import re
from datetime import time, timedelta
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, field_serializer

from rota.domain.settings.fields import (
    AnyCase,
    Count,
    CountOrZero,
    Duration,
    DurationOrZero,
    Listed,
    Section,
    Share,
    TimeOfDay,
    ZoneName,
    masked,
)
from rota.domain.settings.probe_rules import ProbeRule, read_rule
from rota.domain.text import one_line

_HARMLESS_HEADERS = ("accept", "accept-language", "content-type")
_KEY_IN_QUERY = re.compile(r"([?&][\w.-]*(?:key|token|secret|pass|sig|auth)[\w.-]*=)([^&$]+)", re.I)
_USERINFO = re.compile(r"(?<=://)[^/?#]+(?=@)")


class CanaryWindow(Section):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    start: TimeOfDay = Field(alias="from")
    to: TimeOfDay
    interval: DurationOrZero


class CanarySettings(Section):
    interval: DurationOrZero = timedelta(minutes=30)
    schedule: Annotated[Listed[CanaryWindow], Field(max_length=24)] = ()
    count: Annotated[int, Field(ge=1, le=100_000)] = 500
    threshold: Annotated[float, Field(gt=0, le=1)] = 0.1
    min_sample: Count = 50
    holdoff: DurationOrZero = timedelta(hours=6)


class GuardSettings(Section):
    threshold: Share = 0.2
    min_witnessed: Count = 200


class ProbeSettings(Section):
    rules: Annotated[Listed[dict[str, Any]], Field(max_length=100)] = ()
    """As they were written, since one that is invalid must not stop the others."""
    dry_run: bool = False
    render_check: bool = True
    mode: AnyCase[Literal["interval", "continuous", "anchored"]] = "interval"
    sweep_interval: Duration = timedelta(hours=24)
    cycle_target: Duration = timedelta(hours=24)
    anchor_time: TimeOfDay = time(0, 15)
    anchor_timezone: ZoneName = "UTC"
    anchor_window: DurationOrZero = timedelta(0)
    rate_per_second: Annotated[float, Field(ge=0.01, le=1e9)] = 10
    concurrency: Annotated[int, Field(ge=1, le=500)] = 4
    action_concurrency: Annotated[int, Field(ge=1, le=100)] = 8
    backoff_max: Annotated[float, Field(ge=1, le=10_000)] = 64
    abort_after_distress: CountOrZero = 50
    request_timeout: Duration = timedelta(seconds=10)
    max_response_bytes: Annotated[int, Field(ge=1, le=64 * 1024 * 1024)] = 5 * 1024 * 1024
    canary: CanarySettings = CanarySettings()
    guard: GuardSettings = GuardSettings()

    @cached_property
    def working_rules(self) -> list[ProbeRule]:
        return self._read[0]

    @property
    def problems(self) -> list[str]:
        """Each names a rule, or an entry of one, that was dropped."""
        return self._read[1]

    @cached_property
    def _read(self) -> tuple[list[ProbeRule], list[str]]:
        rules: dict[str, ProbeRule] = {}
        problems = []
        for place, given in enumerate(self.rules):
            rule, found = read_rule(given, f"rule {place}")
            if rule and rules.setdefault(rule.label, rule) is not rule:
                found = ["it is dropped: an earlier rule has that label"]
            name = f" ({one_line(str(given['label']), 64)})" if "label" in given else ""
            problems += [f"change_probe.rules[{place}]{name}: {problem}" for problem in found]
        return list(rules.values()), problems

    @field_serializer("rules", when_used="json")
    def _without_credentials(self, rules: tuple[dict[str, Any], ...]) -> Any:
        return mask_headers(list(rules))


def mask_headers(value: Any, *, is_secret: bool = False) -> Any:
    """Wherever they are, since a rule that is misspelt may hold a credential too."""
    if isinstance(value, list):
        return [mask_headers(item, is_secret=is_secret) for item in value]
    if isinstance(value, dict):
        return {
            key: item
            if key.lower() in _HARMLESS_HEADERS
            else mask_headers(item, is_secret=is_secret or "header" in key.lower())
            for key, item in value.items()
        }
    if is_secret:
        return masked(str(value))
    if not isinstance(value, str):
        return value
    value = _KEY_IN_QUERY.sub(lambda found: found[1] + masked(found[2]), value)
    return _USERINFO.sub(lambda found: masked(found[0]), value)
