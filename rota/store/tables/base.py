"""What the tables of every area are built from."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import (
    Column,
    DateTime,
    Enum,
    MetaData,
    Text,
)

metadata = MetaData()

# Bytewise order is the fastest to compare, equals Python's, and lets a prefix use the index.
Url = Text(collation="C")


def instant(name: str, *, nullable: bool = True) -> Column[datetime]:
    return Column(name, DateTime(timezone=True), nullable=nullable)


def word(words: type[StrEnum]) -> Enum:
    """Stored as plain text, so that a new word needs no migration."""
    return Enum(
        words, native_enum=False, length=32, values_callable=lambda _: list(map(str, words))
    )
