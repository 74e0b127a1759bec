"""Names the crawler behind a User-Agent."""

import re
from functools import lru_cache

OTHER = "other"

_MAX_USER_AGENT_CHARS = 512
_URL_OR_EMAIL = re.compile(r"\+?(https?://|www\.)[^\s;)]+|[^\s;(]+@[^\s;)]+")
_CANDIDATES = (
    re.compile(r"compatible;\s*([^;)/]+)", re.IGNORECASE),
    re.compile(r"^\s*([^;()/]+)"),
    re.compile(r"(?<![\w.-])([\w.-]*(?:bot|crawler|spider|slurp)[\w.-]*)", re.IGNORECASE),
)
_VERSION = re.compile(r"[ -]v?\d[\d.]*$")
_LABEL = re.compile(r"[A-Za-z][A-Za-z0-9 ._-]{1,39}")
_MAX_WORDS = 4
_NO_NAME = frozenset(
    [
        "mozilla",
        "applewebkit",
        "khtml",
        "like",
        "gecko",
        "chrome",
        "chromium",
        "safari",
        "firefox",
        "opera",
        "edge",
        "edg",
        "msie",
        "trident",
        "version",
        "mobile",
        "windows",
        "nt",
        "linux",
        "android",
        "iphone",
        "ipad",
        "macintosh",
        "mac",
        "os",
        "x",
        "x11",
        "compatible",
        "bot",
        "crawler",
        "spider",
        "slurp",
        "robot",
    ]
)


def bot_label(user_agent: str, registry: tuple[str, ...]) -> str:
    """The longest name in the registry that it holds, else a name derived from it."""
    user_agent = user_agent[:_MAX_USER_AGENT_CHARS]
    lowered = user_agent.lower()
    for name, pattern in _longest_first(registry):
        if pattern.search(lowered):
            return name
    cleaned = _URL_OR_EMAIL.sub(" ", user_agent)
    for candidate in _CANDIDATES:
        for found in candidate.findall(cleaned):
            label = _VERSION.sub("", found.strip())
            words = label.lower().split()
            if (
                _LABEL.fullmatch(label)
                and len(words) <= _MAX_WORDS
                and not _NO_NAME.issuperset(words)
            ):
                return str(label)
    return OTHER


def is_among(label: str, names: tuple[str, ...]) -> bool:
    """`names` are in lower case, as the settings hold them."""
    return "*" in names or label.lower() in names


@lru_cache(maxsize=4)
def _longest_first(registry: tuple[str, ...]) -> list[tuple[str, re.Pattern[str]]]:
    return [
        (name, re.compile(re.escape(name.lower()) + r"([/;)\s]|$)"))
        for name in sorted(registry, key=len, reverse=True)
    ]
