"""What all steps of a walk share."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import structlog
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.operations import Operation
from rota.domain.settings import Settings
from rota.domain.sitemaps.entries import route_fingerprint
from rota.domain.sitemaps.progress import Walk
from rota.domain.sitemaps.records import HoldReason, Reading, Sitemap, WalkedDocument
from rota.domain.sitemaps.shrink import judge_shrink
from rota.origin.client import OriginClient
from rota.store.database import Database
from rota.store.operations import Step, committing_step
from rota.store.sitemaps.hold_backs import hold_back
from rota.store.sitemaps.scratch import save_document

log = structlog.get_logger()


@dataclass(frozen=True)
class Walker:
    """Lasts for one step, which commits at most once."""

    database: Database
    origin: OriginClient
    settings: Settings
    operation: Operation
    walk: Walk
    in_incident: bool
    """Whether the root's host has one."""

    @property
    def id(self) -> int:
        return self.operation.id

    @property
    def root_url(self) -> str:
        return self.operation.key

    @cached_property
    def fingerprint(self) -> str:
        return route_fingerprint(self.settings)

    def step(self) -> AbstractAsyncContextManager[Step]:
        return committing_step(self.database, self.operation, self.walk)

    def warn(self, url: str, warning: str) -> None:
        log.warning("sitemap_warning", url=url, warning=warning)
        self.walk.note_warning(url, warning)

    async def fail_document(
        self,
        connection: AsyncConnection,
        document: WalkedDocument,
        cause: str,
        reason: HoldReason = HoldReason.FAILED_CHILD,
        held: int = 0,
    ) -> None:
        log.warning("sitemap_failed", url=document.url, cause=cause)
        self.walk.note_failure(document.url, cause)
        await save_document(connection, self.id, replace(document, reading=Reading.FAILED))
        if held or document.url != self.root_url:
            await hold_back(connection, self.operation, document.url, reason, held)

    def judge_shrink(self, stored: Sitemap, version: str | None, now: datetime) -> Sitemap:
        judged = judge_shrink(stored, version, self.settings.sitemap, now)
        if judged.refusals:
            self.walk.shrink_refused += 1
        else:
            log.error("sitemap_shrink_accepted", url=stored.url, entries_before=stored.entry_count)
            self.walk.shrink_accepted += 1
        return judged
