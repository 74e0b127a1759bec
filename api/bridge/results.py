"""The fleet's routes. They need PostgreSQL alone, so they work while Temporal is down."""

import asyncio
import json
from typing import Any

import structlog
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from api.auth import require_fleet
from api.request_bodies import BoundedRequest, guarded_route
from api.services import UsesServices
from rota.domain.devices import MARKER_HEADER
from rota.domain.errors import BadInputError
from rota.domain.fleet.envelope import MAX_RESULT_BYTES, read_metadata_size, unpack_result
from rota.domain.fleet.wire import (
    CLAIM_PATH,
    METADATA_SIZE_HEADER,
    RESULT_PATH,
    WORKER_ID_HEADER,
    GrantedJob,
)
from rota.domain.records import Job
from rota.domain.settings import Settings
from rota.domain.text import one_line
from rota.domain.times import unix_ms
from rota.store.claims import claim_jobs
from rota.store.results import accept_result

DEFAULT_CLAIM_LIMIT = 20
MAX_CLAIM_BYTES = 4096

log = structlog.get_logger()
router = APIRouter(route_class=guarded_route(require_fleet, MAX_RESULT_BYTES), tags=["fleet"])


@router.post(CLAIM_PATH, response_model=list[GrantedJob])
async def claim(request: Request, services: UsesServices) -> Response:
    """Lease up to `limit` jobs, best first."""
    settings = services.settings
    asked = _read_claim(await BoundedRequest(request, MAX_CLAIM_BYTES).body())
    limit = _clamped(asked.get("limit", DEFAULT_CLAIM_LIMIT), 1, settings.rotation.max_claim_limit)
    jobs = await claim_jobs(services.database, _worker_id(request), limit, settings.rotation)
    origin = settings.server.public_origin or f"{request.url.scheme}://{request.url.netloc}"
    return JSONResponse([_granted(job, origin, settings).to_wire() for job in jobs])


@router.post(RESULT_PATH, status_code=204)
async def job_result(request: Request, services: UsesServices) -> Response:
    """204 once the result is committed. Also 204 if it is dropped, so a resend is harmless."""
    settings = services.settings
    metadata_size = read_metadata_size(request.headers.get(METADATA_SIZE_HEADER))
    posted = await asyncio.to_thread(unpack_result, metadata_size, await request.body(), settings)
    refusal = await accept_result(services.database, posted, _worker_id(request), settings.rotation)
    if refusal:
        log.info("result_dropped", job=one_line(posted.job_id), reason=refusal)
    return Response(status_code=204)


def _worker_id(request: Request) -> str:
    return one_line(request.headers.get(WORKER_ID_HEADER, ""))


def _read_claim(body: bytes) -> dict[str, Any]:
    try:
        asked = json.loads(body) if body.strip() else {}
    except (ValueError, RecursionError):
        raise BadInputError('the claim is not valid JSON; send {"limit": n}') from None
    return asked if isinstance(asked, dict) else {}


def _clamped(value: Any, least: int, most: int) -> int:
    """A value that is no number counts as the least."""
    try:
        return int(min(max(float(value), least), most))
    except (TypeError, ValueError, OverflowError):
        return least


def _granted(job: Job, callback_origin: str, settings: Settings) -> GrantedJob:
    assert job.lease_expires_at is not None
    devices = list(settings.urls.default_devices)
    return GrantedJob(
        id=job.id,
        url=job.url,
        device_types=devices,
        device_type=devices[0],
        expires_at=unix_ms(job.lease_expires_at),
        callback_origin=callback_origin,
        is_from_sitemap=job.listed,
        headers={MARKER_HEADER: "1"},
    )
