"""Puts the console on the control port."""

from fastapi import FastAPI

from api.console import confirming, login, views
from api.console.query_cache import QueryCache


def mount_console(app: FastAPI) -> None:
    app.state.query_cache = QueryCache()
    for router in (login.open_router, login.router, views.router, confirming.router):
        app.include_router(router)
