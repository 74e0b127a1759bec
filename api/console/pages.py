"""Fills the templates. Everything that they print is escaped."""

from typing import NamedTuple
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from api.admin.overview import VERSION
from api.console import formats
from api.console.session import Session


class View(NamedTuple):
    path: str
    title: str
    question: str


VIEWS = {
    "health": View("/console", "Health", "Is anything wrong?"),
    "incidents": View("/console/incidents", "Incidents", "Did the site break?"),
    "traffic": View("/console/traffic", "Traffic", "What do crawlers get?"),
    "queue": View("/console/queue", "Queue", "Are we keeping up?"),
    "probe": View("/console/probe", "Change probe", "Was every change acted on?"),
    "sitemaps": View("/console/sitemaps", "Sitemaps", "What left, and why?"),
    "invalidations": View("/console/invalidations", "Invalidations", "What is withheld?"),
    "inspect": View("/console/inspect", "Inspect", "Why this answer?"),
    "config": View("/console/config", "Config", "What runs, set by whom?"),
}


def link(view: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{VIEWS[view].path}?{given}".removesuffix("?")


_TEMPLATES = Environment(
    loader=PackageLoader("api.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(views=VIEWS, link=link, version=VERSION)
_TEMPLATES.filters.update(
    count=formats.count,
    seconds=formats.seconds,
    size=formats.size,
    share=formats.share,
    duration=formats.duration,
    relative=formats.relative,
    instant=formats.instant,
    words=formats.words,
    sentence=formats.sentence,
    setting=formats.setting,
)


def page(request: Request, name: str, status: int = 200, /, **values: object) -> HTMLResponse:
    template = _TEMPLATES.get_template(f"{name}.html")
    return HTMLResponse(template.render(name=name, session=Session.of(request), **values), status)
