"""Deals with the children that no index names any more."""

from collections import Counter
from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncConnection

from activities.sitemaps.walker import Walker
from rota.domain.sitemaps.departures import OFF_ROUTE
from rota.domain.sitemaps.progress import Stage
from rota.domain.sitemaps.records import ErrandKind, HoldReason, Reading, WalkedDocument
from rota.domain.sitemaps.shrink import dropped_child_trips, without_refusals
from rota.store.database import read_clock
from rota.store.sitemaps.candidates import add_all_owned, untaken_groups
from rota.store.sitemaps.gaps import index_elsewhere_naming, next_dropped
from rota.store.sitemaps.records import move_sitemap, read_sitemap, save_sitemap
from rota.store.sitemaps.scratch import documents_with, drop_errands, save_document


async def find_one_dropped(walker: Walker) -> None:
    """What it owns become candidates, unless the shrink guard takes that back."""
    async with walker.step() as step:
        connection = step.connection
        if (found := await next_dropped(connection, walker.operation)) is None:
            walker.walk.enter(Stage.CANDIDATES)
            return
        child, parent = found
        if adopter := await index_elsewhere_naming(connection, child):
            await move_sitemap(connection, child.url, adopter.root_url, adopter.url)
            return
        # A dropped index stands for its lists, so they are judged under the index that is left.
        index_url = parent.parent_url if parent.reading is Reading.DROPPED else parent.url
        dropped = WalkedDocument(
            child.url, index_url, parent.level + 1, Reading.DROPPED, parent.entries_before
        )
        await save_document(connection, walker.id, dropped)
        await add_all_owned(connection, walker.id, child.url)


async def guard_dropped(walker: Walker, connection: AsyncConnection) -> None:
    """Only what a child still owns counts as lost, so a renamed one does not trip the guard."""
    dropped = await documents_with(connection, walker.id, Reading.DROPPED)
    if not dropped:
        return
    owned, owned_under = Counter[str](), Counter[str | None]()
    for group in await untaken_groups(connection, walker.id):
        owned[group.owner] += group.size if group.route != OFF_ROUTE else 0
    for document in dropped:
        owned_under[document.parent_url] += owned[document.url]
    now = await read_clock(connection)
    for document in dropped:
        stored = await read_sitemap(connection, document.url)
        if stored is None or stored.root_url != walker.root_url:
            await drop_errands(connection, walker.id, ErrandKind.DEPARTURE, document.url)
            continue
        lost = owned[document.url]
        if not stored.is_dropped:
            stored = without_refusals(stored)  # Those were for another shrink.
        is_draining = stored.is_dropped and not stored.refusals
        if not is_draining and dropped_child_trips(
            lost,
            stored.entry_count,
            owned_under[document.parent_url],
            document.entries_before,
            walker.settings.sitemap,
        ):
            index = await read_sitemap(connection, document.parent_url or "")
            stored = walker.judge_shrink(stored, index.version if index else None, now)
        else:
            stored = without_refusals(stored)
        await save_sitemap(connection, replace(stored, is_dropped=True))
        if stored.refusals:
            await drop_errands(connection, walker.id, ErrandKind.DEPARTURE, document.url)
            cause = f"refused: its index no longer names it, and it owns {lost} URLs"
            await walker.fail_document(connection, document, cause, HoldReason.REFUSED_SHRINK, lost)
