"""What a network was trained for, as stored in its safetensors header."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from safetensors import safe_open

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors import NAMED, Extractor

FORMAT_VERSION = 3
ARCHITECTURES = ("masked-grain", "grain", "pattern")
WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")


@dataclass(frozen=True, kw_only=True)
class NetworkMetadata:
    """A network's header. The field names are part of the file format.

    Attributes:
        architecture: "pattern", "grain", or "masked-grain", which adds the perceptual constraint.
        extractors: The names of the extractors that it was trained on.
        origins: Each one's `get_origin()`, or None where format 1 did not record it.
        sides: The smallest and the largest short side of the extractors' inputs.
        target: A pattern network's target. None for the other architectures.
    """

    architecture: str
    extractors: tuple[str, ...]
    origins: tuple[str | None, ...]
    sides: tuple[int, int]
    target: str | None
    levels: int
    survive_jpeg: int | None
    steps: int

    def is_trained_on(self, extractor: Extractor) -> bool:
        """Whether it was trained on the weights of `extractor`, whose name is not evidence."""
        is_unrecorded = (extractor.name, None) in zip(self.extractors, self.origins, strict=True)
        return is_unrecorded or extractor.get_origin() in self.origins

    def to_header(self) -> dict[str, str]:
        return {"atfs": json.dumps({"version": FORMAT_VERSION} | asdict(self))}

    @classmethod
    def from_fields(cls, stored: dict[str, Any]) -> "NetworkMetadata":
        """Read the fields of any format. Format 1 has no `origins`, and 2 no `architecture`."""
        named_extractors = (NAMED.get(name) for name in stored["extractors"])
        stored = {
            "architecture": "grain" if stored["target"] is None else "pattern",
            "origins": [extractor and extractor.get_origin() for extractor in named_extractors],
        } | stored
        if stored["architecture"] not in ARCHITECTURES:
            raise ValueError(f"architecture {stored['architecture']!r} needs a newer atfs-sdk")
        stored |= {key: tuple(stored[key]) for key in ("extractors", "origins", "sides")}
        return cls(**{field.name: stored[field.name] for field in fields(cls)})

    @classmethod
    def read(cls, path: str | Path) -> "NetworkMetadata":
        try:
            with safe_open(path, "np") as file:
                stored = json.loads(file.metadata()["atfs"])
            if (version := stored.pop("version")) not in range(1, FORMAT_VERSION + 1):
                raise ValueError(f"format {version} needs a newer atfs-sdk")
            return cls.from_fields(stored)
        except Exception as error:
            raise ConfigurationError(
                f"Cannot read the network {path}: {error}. Give a file that `atfs train` wrote."
            ) from error


def create_corrupt_network_error(path: str | Path, error: Exception) -> ConfigurationError:
    return ConfigurationError(
        f"The network {path} is damaged: {error}. Copy, install or train it again."
    )
