"""`rota probe`: run passes of the change probe, and see how they went."""

from typing import Annotated, Literal

import typer

from cli.admin_client import AdminClient
from cli.options import DEFAULT_DATA, Config, Data, Json, Wait
from cli.output import console, counts_line, print_fields, print_json
from cli.watching import View, watch
from rota.domain.errors import RotaError

Kind = Annotated[Literal["sweep", "canary"], typer.Argument(help="All URLs, or the sample.")]

app = typer.Typer(help="Find changed pages without rendering them.", no_args_is_help=True)


@app.command()
def run(
    kind: Kind = "sweep",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    wait: Wait = True,
    config: Config = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Start a pass now."""
    client = AdminClient.find(config, data)
    view = client.call("POST", "probe", {"kind": kind, "dry_run": dry_run})

    def read_own() -> View:
        passes = client.call("GET", "probe")[kind]
        is_own = passes["running"] and passes["running"]["cause"] == "manual"
        own: View = passes["running" if is_own else "last"]
        return own

    if wait:
        view = watch(read_own, lambda one: (one["urls"], one["expected_urls"], _counts(one)))
    if as_json:
        print_json(view)
    elif wait:
        print_fields(_pass_fields(kind.capitalize(), view))
    else:
        console.print("Started; `rota probe status` follows it.")
    if wait and view["state"] != "completed":
        raise RotaError(f"the {kind} did not finish: {view['error'] or view['state']}")


@app.command()
def cancel(
    kind: Kind = "sweep", config: Config = None, data: Data = DEFAULT_DATA, as_json: Json = False
) -> None:
    """Stop the running pass."""
    AdminClient.find(config, data).call("DELETE", "probe", query={"kind": kind})
    if as_json:
        print_json({"cancelled": kind})
    else:
        console.print(f"The {kind} is cancelled.")


@app.command()
def status(config: Config = None, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Show the rules, the running and the last passes, and the next ones."""
    found = AdminClient.find(config, data).call("GET", "probe")
    if as_json:
        print_json(found)
        return
    fields: list[tuple[str, object]] = [
        ("Mode", found["mode"] + (", dry run" if found["dry_run"] else "")),
        ("Rules", ", ".join(rule["label"] for rule in found["rules"]) or "none"),
        *(("Problem", problem) for problem in found["problems"]),
    ]
    fields += [
        ("Disarmed", f"{rule['label']}: slot {one['slot']} against {one['fact']}")
        for rule in found["rules"]
        for one in rule["fields"]
        if one["is_disarmed"]
    ]
    for kind in ("sweep", "canary"):
        for which in ("running", "last"):
            if view := found[kind][which]:
                fields += _pass_fields(f"{which.capitalize()} {kind}", view)
        fields.append((f"Next {kind}", found[kind]["next_at"]))
    fields.append(("Anchors", counts_line(found["anchors"]) or None))
    fields.append(("Render checks", counts_line(found["render_checks"]) or None))
    print_fields(fields)


@app.command("test")
def try_one(
    url: str, config: Config = None, data: Data = DEFAULT_DATA, as_json: Json = False
) -> None:
    """Probe one URL, and compare what its rule extracts with the stored page."""
    from cli.trials.probe import try_rule

    try_rule(url, config, data, as_json=as_json)


def _counts(view: View) -> str:
    return counts_line(view["counts"]) or "no URL"


def _pass_fields(name: str, view: View) -> list[tuple[str, object]]:
    state = view["state"] + (", dry run" if view["dry_run"] else "")
    return [
        (name, f"{state}, begun at {view['started_at']}: {_counts(view)}"),
        ("  ended by", view["error"]),
        ("  last failure", view["last_failure"]),
        *((f"  {verdict['rule']}", _verdict(verdict)) for verdict in view["verdicts"]),
    ]


def _verdict(verdict: View) -> str:
    line = f"{verdict['changed']} of {verdict['compared']} changed"
    if verdict["is_invalidated"]:
        return f"{line}: tripped, and its scope is invalidated"
    return f"{line}: tripped, but {verdict['reason']}" if verdict["is_tripped"] else line
