"""A protector's settings, validated on creation. Nothing here imports torch."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Literal

from PIL import Image

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors import NAMED, Extractor
from atfs_sdk.extractors.base import PRECISIONS
from atfs_sdk.geometry.targets import TARGETS
from atfs_sdk.presets import FAST, PRESETS

PRESET_CHOICES = ("auto", *PRESETS)
PRECISION_CHOICES = ("auto", *PRECISIONS)
BACKENDS = ("auto", "torch", "onnx", "tensorrt")

# For type checkers. A test compares each with the `choices` of its field.
PresetName = Literal["auto", "fast", "identity", "strong", "paper"]
TargetName = Literal["stripes", "moire", "busy"]
BackendName = Literal["auto", "torch", "onnx", "tensorrt"]
PrecisionName = Literal["auto", "float32", "bfloat16", "float16"]

ExtractorChoice = str | Extractor | tuple[str | Extractor, float]
WeightedExtractors = tuple[tuple[Extractor, float], ...]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How the perturbation is computed. None selects the preset's default."""

    preset: PresetName = field(default="auto", metadata={"choices": PRESET_CHOICES})
    epsilon: float = field(
        default=6 / 255, metadata={"help": "The L-infinity bound. Default: 6/255."}
    )
    masking: bool = field(
        default=True, metadata={"help": "Reduce the perturbation where it would be visible."}
    )
    steps: int | None = None
    extractors: Sequence[ExtractorChoice] | None = None
    target: TargetName | Image.Image | None = field(default=None, metadata={"choices": TARGETS})
    backend: BackendName = field(default="auto", metadata={"choices": BACKENDS})
    precision: PrecisionName = field(default="auto", metadata={"choices": PRECISION_CHOICES})
    device: str | None = field(
        default=None, metadata={"help": "cpu, cuda or cuda:N. Default: the best found."}
    )
    survive_jpeg: int | None = field(
        default=None, metadata={"help": "The lowest quality to survive later."}
    )
    network: str | Path | None = field(default=None, metadata={"help": "From `atfs train`."})

    def __post_init__(self) -> None:
        _validate_choice("preset", self.preset, PRESET_CHOICES)
        preset = PRESETS.get(self.preset)
        validate_flag("masking", self.masking)
        _validate_choice("backend", self.backend, BACKENDS)
        _validate_choice("precision", self.precision, PRECISION_CHOICES)
        _validate_epsilon(self.epsilon)
        if self.steps is not None:
            validate_integer("steps", self.steps, 1 if preset and preset.steps else 0)
        if self.survive_jpeg is not None:
            validate_integer("survive_jpeg", self.survive_jpeg, 1, 100)
        if isinstance(self.target, Image.Image):
            object.__setattr__(self, "target", _copy_target_image(self.target))
        elif self.target is not None:
            _validate_choice("target", self.target, TARGETS, ", or a PIL image")
        if self.device is not None:
            object.__setattr__(self, "device", str(self.device))
            if not re.fullmatch(r"cpu|cuda(:\d+)?", str(self.device)):
                raise ConfigurationError(
                    f"device must be 'cpu', 'cuda' or 'cuda:N', not {self.device!r}."
                )
        if not isinstance(self.network, str | Path | None):
            raise ConfigurationError("network must be a file that `atfs train` wrote.")
        if self.extractors is not None:
            object.__setattr__(self, "extractors", resolve_extractors(self.extractors))
        if preset and preset.algorithm_1 and (self.network or self.survive_jpeg):
            raise ConfigurationError(
                'preset="paper" is Algorithm 1 exactly, with no network and no survive_jpeg. '
                'Use preset="strong".'
            )

    @property
    def levels(self) -> int:
        """Epsilon in whole 8-bit levels. The tolerance keeps k/255 from rounding down to k - 1."""
        return math.floor(self.epsilon * 255 + 1e-9)

    @property
    def weighted_extractors(self) -> WeightedExtractors:
        return resolve_extractors(self.extractors or PRESETS.get(self.preset, FAST).extractors)

    def get_loss_type(self, extractor: Extractor) -> str:
        """Return `extractor.aim`, or "repel" under `survive_jpeg`, because JPEG undoes "drain"."""
        return "repel" if self.survive_jpeg else extractor.aim


def resolve_extractors(choices: Sequence[ExtractorChoice]) -> WeightedExtractors:
    """Return each of `choices` as an extractor object with its weight."""
    if not isinstance(choices, list | tuple) or not choices:
        raise ConfigurationError(
            f'extractors must be a list such as ["sd", ("sdxl", 0.5)], not {choices!r}.'
        )
    pairs = []
    for choice in choices:
        is_pair = isinstance(choice, list | tuple) and len(choice) == 2
        extractor, weight = choice if is_pair else (choice, 1.0)
        if not isinstance(extractor, Extractor):
            hint = ", or an object from atfs_sdk.extractors, such as Custom(module)"
            _validate_choice("An extractor", extractor, tuple(NAMED), hint)
            extractor = NAMED[extractor]
        if not _is_number(weight) or weight <= 0:
            raise ConfigurationError(
                f"The weight of {extractor.name!r} must be a number above 0, not {weight!r}."
            )
        pairs.append((extractor, float(weight)))
    names = [extractor.name for extractor, _ in pairs]
    if len(set(names)) < len(names):
        raise ConfigurationError(f"Extractors share a name: {names}. Give each its own name=.")
    return tuple(pairs)


def validate_backend(backend: str, *, on_gpu: bool) -> None:
    if backend == "tensorrt" and not on_gpu:
        raise ConfigurationError('backend="tensorrt" needs an NVIDIA GPU. Use backend="auto".')


def validate_integer(name: str, value: object, minimum: int, maximum: float = math.inf) -> None:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_integer and minimum <= value <= maximum):  # type: ignore[operator]
        valid_range = (
            f"of {minimum} or more" if maximum == math.inf else f"from {minimum} to {maximum}"
        )
        raise ConfigurationError(f"{name} must be a whole number {valid_range}, not {value!r}.")


def validate_flag(name: str, value: object) -> None:
    """Require a bool, because a string such as "false" is truthy."""
    if not isinstance(value, bool):
        raise ConfigurationError(f"{name} must be True or False, not {value!r}.")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _validate_choice(name: str, value: object, choices: tuple[str, ...], hint: str = "") -> None:
    if not isinstance(value, str) or value not in choices:
        raise ConfigurationError(f"{name} must be one of {choices}{hint}, not {value!r}.")


def _validate_epsilon(epsilon: float) -> None:
    if not _is_number(epsilon):
        raise ConfigurationError(f"epsilon must be a number such as 6/255, not {epsilon!r}.")
    if epsilon >= 1:
        raise ConfigurationError(
            f"epsilon is a fraction of the full range. Did you mean epsilon={epsilon:g}/255?"
        )
    if epsilon * 255 + 1e-9 < 1:
        raise ConfigurationError(
            f"epsilon={epsilon:g} is under one 8-bit level, so no pixel could change. "
            "Use 1/255 or more."
        )


def _copy_target_image(image: Image.Image) -> Image.Image:
    try:
        copy = image.convert("RGB")
    except Exception as error:
        raise ConfigurationError(f"The target image cannot be read: {error}") from error
    if 0 in copy.size:
        raise ConfigurationError("The target image has a width or height of 0.")
    return copy
