"""The application on the control port."""

from fastapi import FastAPI

from api import health, openapi, prometheus
from api.admin import (
    cadence,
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
from api.failures import EXPECTED, answer_failure
from api.services import Services

_FLEET_ROUTES = (claims, results, pausing)
_ADMIN_ROUTES = (
    *(overview, targets, requests, revalidation, explain, pages, pause, invalidations),
    *(sitemaps, purge, probe, cadence, traffic, config),
)


def control_app(services: Services) -> FastAPI:
    app = FastAPI(title="Rota", version=overview.VERSION, openapi_url=None)
    app.state.services = services
    for routes in (*_FLEET_ROUTES, *_ADMIN_ROUTES, health, prometheus, openapi):
        app.include_router(routes.router)
    mount_console(app)
    for expected in EXPECTED:
        app.add_exception_handler(expected, answer_failure)
    return app
