"""What a step of an operation works with."""

from dataclasses import dataclass

from rota.domain.operations import Operation
from rota.domain.settings import Settings
from rota.origin.client import OriginClient
from rota.store.database import Database


@dataclass(frozen=True, slots=True)
class StepContext:
    database: Database
    origin: OriginClient
    settings: Settings
    operation: Operation
