"""Finds Chromium, and starts it."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

from platformdirs import user_cache_path
from playwright.async_api import Browser, Error, Playwright, async_playwright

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


def check_driver() -> None:
    """Playwright's own error for a driver that cannot start names no cause."""
    ran = subprocess.run(
        [sys.executable, "-P", "-m", "playwright", "--version"], capture_output=True, text=True
    )
    if ran.returncode:
        cause = one_line(ran.stderr.strip().partition(": ")[2])
        raise RotaError(f"Playwright's driver does not start: {cause}; run `{_install_command()}`")


@asynccontextmanager
async def running_playwright() -> AsyncIterator[Playwright]:
    try:
        playwright = await async_playwright().start()
    except Exception:
        await asyncio.to_thread(check_driver)
        raise
    try:
        yield playwright
    finally:
        await playwright.stop()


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
        return f"{sudo}apt-get install -y chromium-headless-shell libatomic1"
    return f"{sys.executable} -m playwright install --with-deps --only-shell chromium"


if __name__ == "__main__":  # `make setup` installs the browser if this fails.
    configured = os.environ.get("ROTA_RENDERER__CHROMIUM")
    find_chromium(Path(configured) if configured else None)
    check_driver()
