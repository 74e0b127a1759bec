"""Finds Chromium, and starts it."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from platformdirs import user_cache_path
from playwright.async_api import Browser, Error, Playwright

from rota.domain.errors import RotaError
from rota.domain.text import one_line

# The headless shell comes first: it renders a page for about a quarter of the CPU.
_SHELL_NAMES = ("chromium-headless-shell", "chrome-headless-shell", "headless_shell")
_FULL_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_USUAL_PLACES = (
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)


def find_chromium(configured: Path | None) -> Path:
    if configured:
        if found := shutil.which(configured):
            return Path(found)
        raise RotaError(f"{configured} is not a program; correct renderer.chromium, or remove it")
    for candidate in _candidates():
        if found := shutil.which(candidate):
            return Path(found)
    raise RotaError(f"Chromium is not installed; run `{_install_command()}`")


async def launch(playwright: Playwright, chromium: Path) -> Browser:
    try:
        return await playwright.chromium.launch(
            executable_path=chromium,
            args=_FLAGS,
            # The renderer closes the browser itself, after the renders in flight.
            handle_sigint=False,
            handle_sigterm=False,
        )
    except Error as error:
        raise RotaError(
            f"{chromium} did not start: {one_line(error.message)}; run `{_install_command()}`"
        ) from error


def _candidates() -> Iterator[str | Path]:
    yield from _SHELL_NAMES
    downloads = Path(os.environ.get("PLAYWRIGHT_BROWSERS_PATH") or user_cache_path("ms-playwright"))
    for name in _SHELL_NAMES:
        yield from sorted(downloads.glob(f"chromium_headless_shell-*/*/{name}"), reverse=True)
    yield from _FULL_NAMES
    yield from _USUAL_PLACES


def _install_command() -> str:
    release = Path("/etc/os-release")
    if release.exists() and "ID=debian" in release.read_text().splitlines():
        sudo = "sudo " if os.geteuid() else ""
        return f"{sudo}apt-get install -y chromium-headless-shell"
    return f"{sys.executable} -m playwright install --with-deps --only-shell chromium"
