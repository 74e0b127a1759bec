"""Commands that run everything on this machine."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from cli.options import DEFAULT_DATA, Config, Data, Json
from cli.output import console, error_console, print_fields, print_json
from rota.domain.domains import normalise_domain
from rota.domain.errors import BadInputError, RotaError
from rota.domain.urls import BadUrlError, parse_url
from rota.process.config import FILE_VARIABLE, load_settings, variable_for
from rota.process.lifecycle import until_signalled

PANEL = "Run on this machine"

app = typer.Typer()


@app.command(rich_help_panel=PANEL)
def up(
    site: Annotated[
        str | None, typer.Argument(help="A site to allow, like https://shop.example.")
    ] = None,
    config: Config = None,
    data: Data = DEFAULT_DATA,
    no_renderer: Annotated[
        bool, typer.Option("--no-renderer", help="Leave rendering to a fleet of your own.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run all of Rota, with an embedded Temporal and PostgreSQL unless others are configured."""
    from cli.stack.supervisor import running_stack

    environment = {**os.environ, **({FILE_VARIABLE: str(config)} if config else {})}
    domains = list(load_settings(environment=environment).domains)
    if site:
        domains = list(dict.fromkeys([*domains, _domain_of(site)]))
    if not domains:
        raise BadInputError(
            "no site is allowed; run `rota up https://your.site`, or set domains in rota.toml"
        )
    environment[variable_for("domains")] = ",".join(domains)

    async def run() -> None:
        async with running_stack(environment, data, with_renderer=not no_renderer) as stack:
            if as_json:
                print_json(stack.links)
            else:
                console.print(
                    f"Rota is up for {', '.join(domains)}. Ctrl-C stops it.", style="green"
                )
                print_fields(stack.labelled_links())
            await stack.watch()

    asyncio.run(until_signalled(run()))
    error_console.print("Stopped.")


@app.command(rich_help_panel=PANEL)
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit when the tour is over.")] = False,
    data: Annotated[
        Path | None, typer.Option("--data", help="Keep the data here, not in a temporary folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Watch a JavaScript shop become readable to a crawler, and follow a price change."""
    from cli.demo.tour import run_demo

    has_finished = asyncio.run(until_signalled(run_demo(data, once=once, as_json=as_json)))
    if once and not has_finished:
        raise RotaError("the demo was stopped before its end")


def _domain_of(site: str) -> str:
    try:
        return parse_url(site).host if "://" in site else normalise_domain(site)
    except (BadUrlError, ValueError):
        raise BadInputError(f"{site!r} is not a site; write it like https://shop.example") from None
