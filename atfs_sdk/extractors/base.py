"""The base class of extractors."""

from __future__ import annotations

import hashlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from PIL import Image

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.geometry.framings import FILTERS, FRAMINGS, FramingSizes, ResizeCrop
from atfs_sdk.geometry.shapes import Shape

if TYPE_CHECKING:
    from torch import nn

PRECISIONS = ("float32", "bfloat16", "float16")
AIMS = ("repel", "drain")
_FACE_WORKING_SIDE = 1024


@dataclass(frozen=True, kw_only=True, eq=False)
class Extractor(ABC):
    """An encoder to protect against. Creating one loads nothing, and equal ones load once.

    Attributes:
        name: Its name in reports, and in the weights that `atfs train` writes for it.
        framing: How its editor resizes and crops a photo: a key of `FRAMINGS`. The default,
            "short-side", downscales the photo until its short side is `side`.
        side: The size that its editor works at: a short side, a square's side or an area's root.
        multiple: Its editor makes both sides a multiple of this.
        crop: The fraction of the short side that "centre-square" keeps.
        filter: The filter that its editor resizes with.
        face: The same as `framing="faces"`: it reads each face as a square of `side` pixels.
        input_range: Its input values for black and white.
        precisions: The number formats in which its gradient is accurate: on real weights and
            photos, the locally normalized gradient has a cosine of at least 0.9 with float32's.
        aim: Its loss, unless there is a `target`. "repel" moves its features away from the clean
            photo's, and "drain" moves each channel toward its spatial mean.
        includes_half_size: It also reads each image at half the size, because its editor may use
            either.
    """

    convolutional: ClassVar[bool] = False  # It takes any size, whatever its editor gives it.

    name: str = ""
    framing: str = ""
    side: int = 512
    multiple: int = 8
    crop: float = 1.0
    filter: str = "lanczos"
    face: bool | None = None
    input_range: tuple[float, float] = (-1.0, 1.0)
    precisions: tuple[str, ...] = ("float32",)
    aim: str = "repel"
    includes_half_size: bool = False

    def __post_init__(self) -> None:
        if not self.name:
            object.__setattr__(self, "name", self.get_default_name())
        if not isinstance(self, Hashable) or any(
            isinstance(value, list) for value in vars(self).values()
        ):
            raise ConfigurationError(
                f"Extractor {self.name!r} must be frozen: use tuples, not lists."
            )
        if not self.framing:
            object.__setattr__(self, "framing", "faces" if self.face else "short-side")
        if self.face is None:
            object.__setattr__(self, "face", self.framing == "faces")
        if error_message := self._find_framing_error():
            raise ConfigurationError(f"Extractor {self.name!r} {error_message}.")
        if "float32" not in self.precisions or not set(self.precisions) <= set(PRECISIONS):
            raise ConfigurationError(
                f"Extractor {self.name!r} must list float32, and only precisions in {PRECISIONS}."
            )
        if self.aim not in AIMS:
            raise ConfigurationError(f"The aim of {self.name!r} must be one of {AIMS}.")

    def _find_framing_error(self) -> str | None:
        are_integers = isinstance(self.side, int) and isinstance(self.multiple, int)
        if not are_integers or not 1 <= self.multiple <= self.side:
            return "needs integers with 1 <= multiple <= side"
        if self.framing not in tuple(FRAMINGS):
            return f"needs a framing in {tuple(FRAMINGS)}, not {self.framing!r}"
        if bool(self.face) != (self.framing == "faces"):
            return f"has face={self.face}, which contradicts framing={self.framing!r}"
        if self.filter not in FILTERS:
            return f"needs a filter in {FILTERS}, not {self.filter!r}"
        if not isinstance(self.crop, int | float) or not 0.1 <= self.crop <= 1:
            return f"needs a crop from 0.1 to 1, not {self.crop!r}"
        if self.crop != 1 and self.framing != "centre-square":
            return 'can have a crop only with framing="centre-square"'
        if self.framing == "square" and not self.fixed_size and self.side % self.multiple:
            return "needs a square whose side is divisible by multiple"
        return None

    @property
    def fixed_size(self) -> bool:
        """Whether its input is always a whole square of `side` pixels, and never a tile."""
        is_square = self.framing in ("square", "centre-square")
        return bool(self.face) or (is_square and not self.convolutional)

    @property
    def max_working_side(self) -> int:
        """The short side above which its editor reads no more of a photo's detail."""
        if self.framing == "own-size":
            return sys.maxsize
        return _FACE_WORKING_SIDE if self.face else round(self.side / self.crop)

    def compute_resize_crop(self, source_shape: Shape) -> ResizeCrop:
        """Return how its editor resizes and crops a photo of `source_shape`."""
        resize_crop = FRAMINGS[self.framing](
            source_shape, FramingSizes(self.side, self.multiple, self.crop)
        )
        return resize_crop._replace(filter=self.filter)

    def framed(self, image: Image.Image) -> Image.Image:
        """Return the image that its editor passes to the encoder. For faces, pass one face."""
        return self.compute_resize_crop((image.height, image.width)).apply(image)

    def get_framing_fields(self) -> dict[str, object]:
        """Return the fields that determine its input, for the fingerprint."""
        names = ("framing", "side", "multiple", "crop", "filter")
        return {name: getattr(self, name) for name in names}

    def get_default_name(self) -> str:
        return type(self).__name__

    def is_installed(self) -> bool:
        """Whether it can load without a download."""
        return True

    def get_origin(self) -> str:
        """Return an identifier of its weights, which a trained network stores."""
        return f"{type(self).__qualname__} {self.name}"

    def with_layer(self, layer: str) -> Extractor | None:
        """Return a copy that outputs its "middle" or "output" layer, or None if it cannot."""
        return None

    def validate_precision(self, precision: str) -> None:
        if precision not in ("auto", *self.precisions):
            raise ConfigurationError(
                f"{self.name!r} is not safe in {precision}. Use one of {self.precisions}."
            )

    @abstractmethod
    def load(self) -> nn.Module:
        """Build a new module that maps RGB images (N, 3, H, W) to one tensor of features."""

    def editor(self) -> nn.Module | None:
        """Build its encoder and decoder as one new module, from `input_range` to the same."""
        return None

    @property
    def has_round_trip(self) -> bool:
        return type(self).editor is not Extractor.editor

    def round_trip(self) -> nn.Module | None:
        """Build `editor()`, frozen, from RGB in [0, 1] to the same. None if it has no decoder.

        The output has the input's shape, and is not clamped.
        """
        from torch import nn

        from atfs_sdk.extractors.architectures.layers import Standardise

        if (editor := self.editor()) is None:
            return None
        black, white = self.input_range
        span = white - black
        stages = Standardise(-black / span, 1 / span), editor, Standardise(black, span)
        return nn.Sequential(*stages).eval().requires_grad_(False)


def hash_files(path: Path) -> str:
    """Hash a file, or the weights in a directory. The hash does not depend on the path."""
    suffixes = (".safetensors", ".bin")
    files = (
        sorted(file_path for file_path in path.iterdir() if file_path.suffix in suffixes)
        if path.is_dir()
        else [path]
    )
    digest = hashlib.sha256()
    try:
        for file_path in files:
            with file_path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError as error:
        raise ConfigurationError(f"Cannot read the weights {path}: {error.strerror}.") from error
    return f"sha256:{digest.hexdigest()[:32]}"
