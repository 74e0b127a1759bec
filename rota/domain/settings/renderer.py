"""The settings of Rota's own renderer."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

from pydantic import Field

from rota.domain.settings.fields import Duration, Origin, Section


class RendererSettings(Section):
    bridge_url: Origin | None = None
    slots: Annotated[int, Field(ge=1, le=256)] | None = None
    time_limit: Duration = timedelta(seconds=20)
    chromium: Path | None = None
