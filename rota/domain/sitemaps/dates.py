"""A `lastmod` as generators, people and spreadsheets spell it."""

import re
from datetime import UTC, datetime
from functools import lru_cache

_MAX_CHARS = 64
# Earlier and later ones are placeholders, such as .NET's 0001-01-01 and SQL's 9999-12-31.
_YEARS = range(1900, 9000)
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTHS = {
    name[:length].upper(): number
    for number, name in enumerate(_MONTH_NAMES, 1)
    for length in (3, 4, len(name))
}
_CLOCK = re.compile(
    r"(?:T|,? (?:AT )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[AP]M)? ?(?:Z|UTC?|GMT)? ?(?P<offset>[+-]\d\d(?::?\d\d)?)?$"
)
_DAYS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<year>\d{4})(?:[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?)Z?)?)?",
        r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)[+-]\d\d:\d\d",
        r"(?P<day>\d\d?)[-/.](?P<day_or_month>\d\d?)[-/.](?P<year>\d{4})",
        r"(?:[A-Z]+,? )?(?P<day>\d\d?)(?:ST|ND|RD|TH|\.)?[ -](?P<month>[A-Z]+)[.,]?[ -]"
        r"(?P<year>\d{4})",
        r"(?:[A-Z]+,? )?(?P<month>[A-Z]+)\.? (?P<day>\d\d?)(?:ST|ND|RD|TH)?,? (?P<year>\d{4})",
    )
]


def parse_lastmod(text: str) -> datetime | None:
    """In UTC, which a date with no zone is taken to be in. None if it is bad or ambiguous."""
    return _parse(text) if len(text) <= _MAX_CHARS else None


@lru_cache(maxsize=1024)
def _parse(text: str) -> datetime | None:
    try:
        try:
            # The library takes any character for the `T`, so it would read an offset as a time.
            is_iso = text[10:11] in "T " or text[8:9] == "T"
            moment = datetime.fromisoformat(text if is_iso else "")
        except ValueError:
            moment = datetime.fromisoformat(_as_iso(" ".join(text.upper().split())))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
    return moment if moment.year in _YEARS else None


def _as_iso(text: str) -> str:
    clock = _CLOCK.search(text)
    if not clock:
        return _iso_day(text)
    hour = int(clock["hour"])
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "PM" else 0)
    time = f"{hour:02}:{clock['minute']}:{clock['second'] or '00'}{clock['offset'] or ''}"
    return f"{_iso_day(text[: clock.start()])}T{time}"


def _iso_day(text: str) -> str:
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _DAYS)), None)
    if not match:
        raise ValueError("not a date")
    parts = match.groupdict("1")
    day = int(parts["day"])
    if "day_or_month" in parts:
        month, day = sorted((day, int(parts["day_or_month"])))
        if month != day <= 12:
            raise ValueError("either number could be the month")
    else:
        month = _MONTHS.get(parts["month"]) or int(parts["month"])
    return f"{parts['year']}-{month:02}-{day:02}"
