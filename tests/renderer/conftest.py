from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest

from renderer.engine import Engine
from renderer.request import PageRequest
from rota.domain.settings import Settings


@dataclass
class Got:
    variant: object
    html: str | None

    @property
    def code(self):
        return self.variant.error and self.variant.error.code


@pytest.fixture
async def engine_with(site, tmp_path):
    """An engine for `site`. Equal settings give the same one, and so the same browser."""
    async with AsyncExitStack() as running:
        engines = {}

        async def engine(sections=None, **renderer):
            renderer = {"cache_dir": tmp_path / "cache", **renderer}
            values = {"domains": [site.host], "renderer": renderer, **(sections or {})}
            if repr(values) not in engines:
                made = Engine(Settings.model_validate(values))
                engines[repr(values)] = await running.enter_async_context(made)
            return engines[repr(values)]

        yield engine


@pytest.fixture
def render_page(engine_with):
    async def render(url, device="desktop", listed=False, **settings):
        engine = await engine_with(**settings)
        return Got(*await engine.render(PageRequest(url, device, listed)))

    return render
