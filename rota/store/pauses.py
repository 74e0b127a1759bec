"""Pauses by scope: `all`, or one bridge's hostname."""

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import JSONB

from rota.store.tables import pauses

# Every scope that is set, as one value, so that a claim reads it with no statement of its own.
PAUSE_SCOPES = select(
    func.jsonb_object_agg(pauses.c.scope, pauses.c.paused, type_=JSONB)
).scalar_subquery()
