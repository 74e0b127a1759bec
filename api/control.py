"""The application on the control port. Every failure is answered as `{"error": "..."}`."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from api import health
from api.admin import explain, invalidations, pause, probe, purge, requests, sitemaps, targets
from api.bridge import claims, pausing, results
from api.services import Services
from rota.domain.errors import (
    BadInputError,
    ConflictError,
    NotFoundError,
    OutageError,
    TooLargeError,
    UrlsRejectedError,
)
from rota.domain.validation import describe_problems

RETRY_AFTER_S = 2


def control_app(services: Services) -> FastAPI:
    # FastAPI's own documentation routes would be open to anyone.
    app = FastAPI(title="Rota", version=version("rota"), openapi_url=None)
    app.state.services = services
    for routes in (
        health,
        claims,
        results,
        pausing,
        targets,
        requests,
        explain,
        pause,
        invalidations,
        sitemaps,
        purge,
        probe,
    ):
        app.include_router(routes.router)
    for expected in (
        HTTPException,
        RequestValidationError,
        BadInputError,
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
        case OutageError():
            return JSONResponse({"error": str(error)}, 503, {"retry-after": str(RETRY_AFTER_S)})
        case _:
            status = 413 if isinstance(error, TooLargeError) else 400
            return JSONResponse({"error": str(error)}, status)
