"""The wire format between the service and its clients."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from atfs_sdk.errors import (
    BadImage,
    ConfigurationError,
    ImageTooLarge,
    NotAPhoto,
    Overloaded,
    ProtectionFailed,
    Skipped,
)
from atfs_sdk.photos.limits import Limits
from atfs_sdk.photos.output import OutputSettings
from atfs_sdk.report import Report, Setup

REPORT_HEADER = "ATFS-Report"
MAX_SIZES = 16
MAX_LEVELS = 32

# The errors that a refusal can name. Each comes before its base class.
_ERROR_CLASSES = (
    ImageTooLarge,
    NotAPhoto,
    BadImage,
    Overloaded,
    ProtectionFailed,
    Skipped,
    ConfigurationError,
)
ERRORS = {cls.__name__: cls for cls in _ERROR_CLASSES}


@dataclass(frozen=True)
class Description:
    """What the service runs, what it accepts, and what it does to every photo."""

    setup: Setup
    limits: Limits
    output: OutputSettings
    profiles: tuple[str, ...] = ()


def parse_description(values: Mapping[str, Any]) -> Description:
    return Description(
        _parse_dataclass(Setup, values["setup"]),
        _parse_dataclass(Limits, values["limits"]),
        _parse_dataclass(OutputSettings, values["output"]),
        tuple(values.get("profiles", ())),
    )


def serialize_report(report: Report) -> dict[str, Any]:
    """JSON has no infinity, so the PSNR of an unchanged image is null."""
    return asdict(report) | {"psnr": report.psnr if math.isfinite(report.psnr) else None}


def parse_report(values: Mapping[str, Any]) -> Report:
    return _parse_dataclass(
        Report, {**values, "psnr": math.inf if values["psnr"] is None else values["psnr"]}
    )


def validate_token(token: object) -> str | None:
    """Return `token` without surrounding whitespace, such as a secret file's newline."""
    if token is None:
        return None
    if not isinstance(token, str) or not re.fullmatch("[!-~]+", token.strip()):
        raise ConfigurationError("The token must be ASCII text without spaces, and not empty.")
    return token.strip()


def _parse_dataclass[T: (Limits, OutputSettings, Setup, Report)](
    cls: type[T], values: Mapping[str, Any]
) -> T:
    """A newer service may send more fields than this release knows."""
    known_values = {field.name: values[field.name] for field in fields(cls) if field.name in values}
    kwargs: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in known_values.items()}
    return cls(**kwargs)
