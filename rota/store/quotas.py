"""Limits that hold across all processes."""

from datetime import timedelta

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.settings.serve import ServeSettings

_TAKE = text("""
    INSERT INTO quotas VALUES (:name, clock_timestamp(), 1)
    ON CONFLICT (name) DO UPDATE SET
        window_start = CASE WHEN quotas.window_start + :window <= excluded.window_start
            THEN excluded.window_start ELSE quotas.window_start END,
        used = CASE WHEN quotas.window_start + :window <= excluded.window_start
            THEN 1 ELSE quotas.used + 1 END
    WHERE quotas.used < :limit OR quotas.window_start + :window <= excluded.window_start
    RETURNING used
""")
_UNLISTED_TARGETS = text(
    "SELECT count(*) FROM (SELECT FROM targets WHERE sitemap_url IS NULL LIMIT :limit) AS unlisted"
)


async def take_quota(connection: AsyncConnection, name: str, limit: int, window: timedelta) -> bool:
    """Take one of `limit` places in the current window. A rollback gives it back."""
    asked = {"name": name, "limit": limit, "window": window}
    return limit > 0 and (await connection.execute(_TAKE, asked)).first() is not None


async def take_discovery_place(connection: AsyncConnection, serve: ServeSettings) -> bool:
    """Crawlers can invent URLs without end, so the targets that they cause are bounded."""
    if not await take_quota(
        connection, "discovery", serve.discovery_per_minute, timedelta(minutes=1)
    ):
        return False
    limit = serve.discovery_max_targets
    return bool(
        (await connection.execute(_UNLISTED_TARGETS, {"limit": limit})).scalar_one() < limit
    )
