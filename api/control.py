"""The application on the control port. Every failure is answered as `{"error": "..."}`."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from api import health, openapi, prometheus
from api.admin import (
    config,
    explain,
    invalidations,
    overview,
    pages,
    pause,
    probe,
    purge,
    requests,
    revalidation,
    sitemaps,
    targets,
    traffic,
)
from api.bridge import claims, pausing, results
from api.console.mounting import mount_console
from api.services import Services
from rota.domain.errors import (
    BadInputError,
    BusyError,
    ConflictError,
    NotFoundError,
    OutageError,
    TooLargeError,
    UrlsRejectedError,
)
from rota.domain.validation import describe_problems

RETRY_AFTER_S = 2

_FLEET_ROUTES = (claims, results, pausing)
_ADMIN_ROUTES = (
    *(overview, targets, requests, revalidation, explain, pages, pause, invalidations),
    *(sitemaps, purge, probe, traffic, config),
)


def control_app(services: Services) -> FastAPI:
    app = FastAPI(title="Rota", version=overview.VERSION, openapi_url=None)
    app.state.services = services
    for routes in (*_FLEET_ROUTES, *_ADMIN_ROUTES, health, prometheus, openapi):
        app.include_router(routes.router)
    mount_console(app)
    for expected in (
        HTTPException,
        RequestValidationError,
        BadInputError,
        BusyError,
        ConflictError,
        NotFoundError,
        OutageError,
        ClientDisconnect,
    ):
        app.add_exception_handler(expected, _answer_failure)
    return app


async def _answer_failure(_request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        case RequestValidationError():
            return JSONResponse({"error": describe_problems(error.errors())}, 400)
        case UrlsRejectedError():
            return JSONResponse({"error": str(error), "rejected": error.rejected}, 400)
        case NotFoundError():
            return JSONResponse({"error": str(error)}, 404)
        case ConflictError():
            return JSONResponse({"error": str(error)}, 409)
        case OutageError() | BusyError():
            status = 429 if isinstance(error, BusyError) else 503
            return JSONResponse({"error": str(error)}, status, {"retry-after": str(RETRY_AFTER_S)})
        case _:
            status = 413 if isinstance(error, TooLargeError) else 400
            return JSONResponse({"error": str(error)}, status)
