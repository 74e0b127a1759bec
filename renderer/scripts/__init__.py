"""The scripts that run in the page. Each file is one function expression."""

from functools import cache
from importlib.resources import files


@cache
def load(name: str) -> str:
    return (files(__name__) / f"{name}.js").read_text(encoding="utf-8")
