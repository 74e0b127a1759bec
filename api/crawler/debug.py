"""Says why a request got its answer: to the metrics, and in headers to whoever asks."""

from api.crawler.exchange import Exchange
from api.crawler.ingress import Answer, Wanted
from api.crawler.page_cache import Entry
from rota.domain.freshness import ServeStatus
from rota.domain.keys import MAX_URL_BYTES
from rota.domain.routes import route_name
from rota.domain.times import format_instant


def describe(
    exchange: Exchange, wanted: Wanted, status: ServeStatus, source: str, entry: Entry | None = None
) -> None:
    wanted.answer = Answer(status, source, entry)
    if exchange.header("x-rota-debug") is None:
        return
    facts = {
        "cache": status,
        "source": source,
        "url": wanted.url[:MAX_URL_BYTES],
        "device-type": wanted.device,
        "route": route_name(wanted.location.route),
        "route-class": wanted.location.route_class,
    }
    if page := entry and entry.read.page:
        facts["cache-timestamp"] = format_instant(page.rendered_at)
        if page.is_indexable is not None:
            facts["indexable"] = str(page.is_indexable).lower()
    exchange.extra_headers |= {f"x-rota-{name}": value for name, value in facts.items()}
