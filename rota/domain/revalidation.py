"""Revalidates many URLs: those of one route, or of one sitemap."""

from pydantic import BaseModel

from rota.domain.routes import route_name
from rota.domain.settings import Settings
from rota.domain.sitemaps.entries import Placer


class Revalidation(BaseModel):
    """Its state between two steps. It is stored, so only add defaulted fields."""

    route: str | None = None
    sitemap: str | None = None
    cursor: str = ""
    requested: int = 0

    @property
    def summary(self) -> str:
        return f"{self.requested} URLs of {self.route or self.sitemap} requested"

    def among(self, urls: list[str], settings: Settings) -> list[str]:
        if self.route is None:
            return urls
        placer = Placer(settings)
        places = ((url, placer.place(url)) for url in urls)
        return [url for url, at in places if at and not at[2] and route_name(at[1]) == self.route]
