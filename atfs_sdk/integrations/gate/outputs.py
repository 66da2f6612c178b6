"""The result types of `Gate`."""

from dataclasses import dataclass, field

from atfs_sdk.photos.formats import WRITABLE_FORMATS
from atfs_sdk.report import Report

NOT_A_PHOTO = "not a photo"
ALREADY_PROTECTED = "already protected"


@dataclass(frozen=True)
class Output:
    """A file that replaces the upload. `report` is None unless this call protected it."""

    data: bytes = field(repr=False)
    format: str
    name: str
    report: Report | None

    @property
    def content_type(self) -> str:
        return WRITABLE_FORMATS[self.format].content_type


@dataclass(frozen=True)
class Protected(Output):
    """A protected and sealed photo."""


@dataclass(frozen=True)
class Cleaned(Output):
    """A photo that a hook skipped: cleaned, sized and converted, but not perturbed or sealed."""

    reason: str


@dataclass(frozen=True)
class Unchanged:
    """The upload is not a photo, and passes unchanged."""

    reason: str
