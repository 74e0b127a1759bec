"""Every setting, typed and bounded. `rota.process.config` reads them from file and environment."""

from datetime import timedelta
from functools import cached_property
from typing import Annotated
from urllib.parse import quote

from pydantic import AfterValidator

from rota.domain.domains import normalise_domain
from rota.domain.escapes import normalise_escapes
from rota.domain.settings.deployment import (
    AuthSettings,
    DatabaseSettings,
    EmbeddedSettings,
    ServerSettings,
    TemporalSettings,
)
from rota.domain.settings.fields import Listed, Section
from rota.domain.settings.renderer import RendererSettings
from rota.domain.settings.rotation import RotationSettings, UpkeepSettings
from rota.domain.settings.serve import ServeSettings
from rota.domain.settings.urls import Route, UrlSettings

# The characters that the URL parser leaves alone in a path.
_LITERAL_IN_PATH = "!$%&'()*+,/:;=@[]|"
_MIN_STOCK_WORKER_LEASE = timedelta(minutes=2)


class Settings(Section):
    domains: Listed[Annotated[str, AfterValidator(normalise_domain)]] = ()
    server: ServerSettings = ServerSettings()
    auth: AuthSettings = AuthSettings()
    temporal: TemporalSettings = TemporalSettings()
    database: DatabaseSettings = DatabaseSettings()
    embedded: EmbeddedSettings = EmbeddedSettings()
    urls: UrlSettings = UrlSettings()
    routes: Listed[Route] = ()
    rotation: RotationSettings = RotationSettings()
    upkeep: UpkeepSettings = UpkeepSettings()
    serve: ServeSettings = ServeSettings()
    renderer: RendererSettings = RendererSettings()

    @cached_property
    def route_table(self) -> list[tuple[str, Route]]:
        """Routes in matching order, each with its path spelled as in a canonical URL."""
        excluded = [
            Route(match="contains", path=path, mode="passthrough")
            for path in self.urls.exclude_paths
        ]
        return [
            (
                normalise_escapes(quote(route.path, _LITERAL_IN_PATH), self.urls.decode_reserved),
                Route(match=route.match, path=route.path, mode=route.mode)
                if route.ignored_keys
                else route,
            )
            for route in (*excluded, *self.routes)
        ]

    def warnings(self) -> list[str]:
        """What is valid but probably not meant."""
        found = [
            f"routes[{index}] is passthrough, so it ignores {', '.join(route.ignored_keys)}"
            for index, route in enumerate(self.routes)
            if route.ignored_keys
        ]
        if self.rotation.lease_time < _MIN_STOCK_WORKER_LEASE:
            found.append(
                "rotation.lease_time is under 2m; a stock worker skips jobs with under 30s left"
            )
        if self.rotation.ladder and self.rotation.demand_slice > min(self.rotation.ladder):
            found.append(
                "rotation.demand_slice is above the fastest ladder step, "
                "so one visit counts for several windows"
            )
        if self.serve.ingress_mode != "prefix":
            found.append(
                f"serve.ingress_mode {self.serve.ingress_mode} is not supported; "
                "the crawler port answers under serve.path_prefix"
            )
        return found
