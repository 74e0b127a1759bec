"""Commands that run everything on this machine."""

from pathlib import Path
from typing import Annotated

import typer

from cli.options import DEFAULT_DATA, Config, Data, Json
from rota.domain.errors import RotaError

PANEL = "Run on this machine"

app = typer.Typer()


@app.command(rich_help_panel=PANEL)
def up(
    site: Annotated[
        str | None,
        typer.Argument(
            help="A site to allow and to walk the sitemaps of, like https://shop.example."
        ),
    ] = None,
    config: Config = None,
    data: Data = DEFAULT_DATA,
    no_renderer: Annotated[
        bool, typer.Option("--no-renderer", help="Leave rendering to a fleet of your own.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run all of Rota, with an embedded Temporal and PostgreSQL unless others are configured."""
    from cli.stack.up import run_up

    run_up(site, config, data, with_renderer=not no_renderer, as_json=as_json)


@app.command(rich_help_panel=PANEL)
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit when the tour is over.")] = False,
    data: Annotated[
        Path | None, typer.Option("--data", help="Keep the data here, not in a temporary folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Watch a JavaScript shop become readable to a crawler, change a price and ship a bug."""
    import asyncio

    from cli.demo.tour import run_demo
    from rota.process.lifecycle import until_signalled
    from rota.process.logs import configure_logs

    configure_logs("demo")
    has_finished = asyncio.run(until_signalled(run_demo(data, once=once, as_json=as_json)))
    if once and not has_finished:
        raise RotaError("the demo was stopped before its end")


@app.command(rich_help_panel=PANEL)
def render(
    url: str,
    device: Annotated[str, typer.Option(help="desktop, mobile or tablet.")] = "desktop",
    screenshot: Annotated[
        Path | None, typer.Option(help="Also save the page as a PNG file.")
    ] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Print the HTML that a crawler would get. Exits 1, saying why, if it would get none."""
    from cli.trials.render import render_once

    render_once(url, device, screenshot, config, as_json=as_json)
