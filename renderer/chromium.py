"""Finds Chromium."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from platformdirs import user_cache_path

from rota.domain.errors import RotaError

# The headless shell comes first: it renders a page for about a quarter of the CPU.
_SHELL_NAMES = ("chromium-headless-shell", "chrome-headless-shell", "headless_shell")
_FULL_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_USUAL_PLACES = (
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


def find_chromium(configured: Path | None) -> Path:
    if configured:
        if found := shutil.which(configured):
            return Path(found)
        raise RotaError(f"{configured} is not a program; correct renderer.chromium, or remove it")
    for candidate in _candidates():
        if found := shutil.which(candidate):
            return Path(found)
    raise RotaError(f"Chromium is not installed; run `{install_command()}`")


def _candidates() -> Iterator[str | Path]:
    yield from _SHELL_NAMES
    downloads = Path(os.environ.get("PLAYWRIGHT_BROWSERS_PATH") or user_cache_path("ms-playwright"))
    for name in _SHELL_NAMES:
        yield from sorted(downloads.glob(f"chromium_headless_shell-*/*/{name}"), reverse=True)
    yield from _FULL_NAMES
    yield from _USUAL_PLACES


def install_command() -> str:
    release = Path("/etc/os-release")
    if release.exists() and "ID=debian" in release.read_text().splitlines():
        sudo = "sudo " if os.geteuid() else ""
        return f"{sudo}apt-get install -y chromium-headless-shell"
    return f"{sys.executable} -m playwright install --with-deps --only-shell chromium"


if __name__ == "__main__":  # `make setup` installs the browser if this fails.
    configured = os.environ.get("ROTA_RENDERER__CHROMIUM")
    find_chromium(Path(configured) if configured else None)
