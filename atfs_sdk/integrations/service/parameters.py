"""What a request may ask for."""

from collections.abc import Iterable
from typing import Any, Self

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.integrations.service.errors import make_parameter_error
from atfs_sdk.options import parse_sizes
from atfs_sdk.photos.sizes import Size
from atfs_sdk.remote.wire import MAX_LEVELS, MAX_SIZES

# For the OpenAPI document. The SDK's own checks decide, since their messages say more.
_FORMATS = "jpe?g|png|webp|avif|tiff|bmp|JPE?G|PNG|WEBP|AVIF|TIFF|BMP"
_SIDE = "[1-9][0-9]{0,17}"
_SIZE = f"(full|{_SIDE}(x{_SIDE})?(:crop)?)(:({_FORMATS}))?(:q(100|[1-9][0-9]?))?"


class Overrides(BaseModel):
    """The parameters that select or change the protector."""

    model_config = ConfigDict(extra="forbid")

    profile: str | None = Field(
        None, max_length=64, description="One of the operator's profiles, which /v1/setup lists."
    )
    max_side: int | None = Field(None, ge=1, description="At most the service's own `max_side`.")
    format: str | None = Field(
        None,
        description="JPEG, PNG, WEBP, AVIF, TIFF or BMP.",
        examples=["WEBP"],
        json_schema_extra={"pattern": f"^({_FORMATS})$"},
    )
    quality: int | None = Field(None, ge=1, le=100, description="For JPEG, WebP and AVIF.")
    levels: int | None = Field(
        None,
        ge=1,
        le=MAX_LEVELS,
        description="Epsilon in 8-bit levels, in place of the service's.",
    )

    @classmethod
    def parse(cls, items: Iterable[tuple[str, Any]]) -> Self:
        """`sizes` may be repeated. Any other repeat is refused, since one would be ignored."""
        values: dict[str, Any] = {}
        for name, value in items:
            if name in values and name != "sizes":
                raise HTTPException(400, f"{name} is given twice.")
            values[name] = f"{values[name]},{value}" if name in values else value
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise make_parameter_error(error.errors()) from error


class Parameters(Overrides):
    """Each is given once: in the query, or as a field of a multipart body."""

    sizes: str = Field(
        "full",
        description=f"Up to {MAX_SIZES}, with commas between. Each is a longest side, "
        "`WIDTHxHEIGHT` or `full`, then in this order any of `:crop`, `:FORMAT` and `:qNUMBER`.",
        examples=["320,1080", "400x400:crop:webp:q80"],
        json_schema_extra={"pattern": f"^{_SIZE}(,{_SIZE}){{0,{MAX_SIZES - 1}}}$"},
    )
    name: str | None = Field(None, description="The upload's file name.")
    seal: bool = Field(True, description="If false, a seal is neither trusted nor written.")

    def parse_sizes(self) -> list[Size | None]:
        try:
            sizes = parse_sizes(self.sizes)
        except ConfigurationError as error:
            raise HTTPException(400, str(error)) from error
        if len(sizes) > MAX_SIZES:
            raise HTTPException(
                400, f"sizes has {len(sizes)} entries, over the limit of {MAX_SIZES}."
            )
        return sizes
