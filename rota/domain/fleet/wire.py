"""The JSON of the fleet protocol. Names are camelCase on the wire; instants are Unix ms."""

from enum import StrEnum
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticUseDefault

CLAIM_PATH = "/render_queue/claim"
RESULT_PATH = "/render_queue/job_result"
WORKER_ID_HEADER = "x-worker-id"
METADATA_SIZE_HEADER = "x-metadata-size"

_MAX_RENDER_MS = 86_400_000


class WireModel(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, frozen=True, allow_inf_nan=False
    )

    def to_wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class LenientModel(WireModel):
    """A malformed field counts as absent, so that it never costs a render."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _default_if_malformed(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise PydanticUseDefault from None


class GrantedJob(WireModel):
    """One item of the answer to a claim."""

    id: str
    url: str
    device_types: list[str]
    device_type: str
    expires_at: int
    callback_origin: str
    is_from_sitemap: bool
    headers: dict[str, str] = Field(default_factory=dict)


class Outcome(StrEnum):
    RENDERED = "rendered"
    REDIRECTED = "redirected"
    NON_INDEXABLE = "non-indexable"
    ERROR = "error"


class RenderError(LenientModel):
    name: str = "Error"
    message: str = ""
    phase: str | None = None


class Variant(LenientModel):
    """The result of one device's render."""

    device_type: str | None = None
    content_length: int = 0
    outcome: str | None = None
    status_code: Annotated[int, Field(ge=100, le=999)] | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    render_time: Annotated[float, Field(le=_MAX_RENDER_MS)] | None = None
    redirected_to: str | None = None
    is_indexable: StrictBool | None = None
    reason: str | None = None
    error: RenderError | None = None

    @field_validator("headers", mode="before")
    @classmethod
    def _text_headers(cls, headers: Any) -> dict[str, str]:
        items = headers.items() if isinstance(headers, dict) else ()
        return {name.lower(): value for name, value in items if isinstance(value, str)}
