"""The terminal. Markup is off, so that a URL or a title is shown as the text that it is."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
error_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """Names and values in two columns. Not a table, which would break a long link in two."""
    shown = [(name, value) for name, value in fields if value is not None]
    width = max(len(name) for name, _ in shown)
    for name, value in shown:
        console.print(Text.assemble((f"  {name:<{width}}  ", "bold"), str(value)))


def counts_line(counts: Mapping[str, int]) -> str:
    """Like `3 created, 1 off route`, with no zeros."""
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items() if count)


def print_rows(rows: Sequence[Mapping[str, object]], columns: Iterable[str]) -> None:
    if not rows:
        console.print("None.")
        return
    cells = [[name.replace("_", " "), *(str(row[name]) for row in rows)] for name in columns]
    widths = [max(map(len, column)) for column in cells]
    for place, line in enumerate(zip(*cells, strict=True)):
        console.print(
            "  ".join(map(str.ljust, line, widths)).rstrip(), style=None if place else "bold"
        )
