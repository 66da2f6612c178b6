"""Keyword values as text, for command options, `ATFS_*` variables, profiles and URLs alike."""

import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from atfs_sdk.base import validate_size
from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors import (
    NAMED,
    VQ,
    VQVAE,
    CartoonGAN,
    CycleGAN,
    Diffusion,
    Extractor,
    FaceEmbedder,
    StarGANv1,
    StarGANv2,
    TinyAutoencoder,
    Vision,
)
from atfs_sdk.keywords import get_scalar_type
from atfs_sdk.photos.sizes import FULL_SIZE, Size

Parser = Callable[[str], Any]
_SIZE_PATTERN = re.compile(
    r"(?:full|(?P<width>\d{1,18})(?:x(?P<height>\d{1,18}))?(?P<crop>:crop)?)"
    r"(?::(?!crop)(?P<format>[a-z]+))?(?::q(?P<quality>\d{1,3}))?",
    re.ASCII | re.IGNORECASE,
)


def _parse_pretrained(factory: Callable[..., Extractor], text: str) -> Extractor:
    """`text` is a directory, or a hub name with an optional subfolder: owner/name/vae."""
    owner, *rest = text.split("/", 2)
    if len(rest) < 2 or owner in ("", ".", "..") or Path(owner).exists():
        return factory(source=text, subfolder=None)
    return factory(source=f"{owner}/{rest[0]}", subfolder=rest[1])


def _parse_face_embedder(text: str) -> Extractor:
    """`text` is EMBEDDER, or EMBEDDER+DETECTOR."""
    source, separator, detector = text.partition(".onnx+")
    return FaceEmbedder(f"{source}.onnx", detector=detector) if separator else FaceEmbedder(text)


EXTRACTOR_FAMILIES: dict[str, Callable[[str], Extractor]] = {
    # A named editor keeps its framing, and takes its weights from the source.
    **{
        name: partial(_parse_pretrained, partial(replace, extractor, revision=None))
        for name, extractor in NAMED.items()
        if not isinstance(extractor, FaceEmbedder)
    },
    "face": _parse_face_embedder,
    "diffusion": partial(_parse_pretrained, Diffusion),
    "vq": partial(_parse_pretrained, VQ),
    "vision": partial(_parse_pretrained, Vision),
    "stargan-v1": StarGANv1,
    "stargan-v2": StarGANv2,
    "cartoongan": CartoonGAN,
    "cyclegan": CycleGAN,
    "vq-vae": VQVAE,
    "tiny-autoencoder": TinyAutoencoder,
}


def import_object(name: str) -> Any:
    """Import the object at `module:name`. The working directory is searched last."""
    if "" not in sys.path:
        sys.path.append("")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"Cannot import {name!r}: {error}") from error


def parse_extractor(text: str) -> tuple[str | Extractor, float]:
    """Parse `NAME`, `MODULE:OBJECT` or `FAMILY=SOURCE`, with an optional `@WEIGHT`."""
    spec, _, weight_text = text.partition("@")
    family, _, source = spec.partition("=")
    weight = float(weight_text or 1)
    if not source:
        return import_object(spec) if ":" in spec else spec, weight
    if family not in EXTRACTOR_FAMILIES:
        raise ValueError(f"{family!r} is not one of {', '.join(EXTRACTOR_FAMILIES)}")
    return EXTRACTOR_FAMILIES[family](source), weight


def parse_fraction(text: str) -> float:
    """Parse a decimal or a ratio, such as 6/255."""
    try:
        return float(Fraction(text))
    except ZeroDivisionError as error:
        raise ValueError(f"{text} divides by zero") from error


def parse_sizes(text: str) -> list[Size | None]:
    """Parse a list such as `1080,400x300:crop:webp:q80`. A plain `full` gives None."""
    return [_parse_size(part.strip()) for part in text.split(",")]


def format_size(size: Size | None) -> str:
    if size is None:
        return "full"
    options = [size.crop and "crop", size.format, size.quality and f"q{size.quality}"]
    return ":".join([f"{size.width}x{size.height}", *(option for option in options if option)])


def _parse_size(text: str) -> Size | None:
    if text.lower() == "full":
        return None
    if not (match := _SIZE_PATTERN.fullmatch(text)):
        raise ConfigurationError(
            f"{text!r} is not a valid size. Write 1080, 400x300 or full, then in this order any of "
            ":crop, a format such as :webp, and a quality such as :q80."
        )
    width = int(match["width"] or FULL_SIZE.width)
    quality = int(match["quality"]) if match["quality"] else None
    height = int(match["height"] or width)
    return validate_size(Size(width, height, bool(match["crop"]), match["format"], quality))


def parse_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _parse_bool(text: str) -> bool:
    if text.lower() not in ("true", "1", "false", "0"):
        raise ValueError("expected true or false")
    return text.lower() in ("true", "1")


_PARSERS_BY_TYPE: dict[type | None, Parser] = {
    bool: _parse_bool,
    int: int,
    float: parse_fraction,
    str: str,
}
_PARSERS_BY_NAME: dict[str, Parser] = {
    "copy_metadata": parse_list,
    "copy_tags": parse_list,
    "extractors": lambda text: list(map(parse_extractor, parse_list(text))),
    "hooks": lambda text: list(map(import_object, parse_list(text))),
    "protector": import_object,
    "sizes": parse_sizes,
}


def get_parser(name: str, annotation: Any) -> Parser | None:
    """Return the parser for a keyword, or None if text cannot express its value."""
    return _PARSERS_BY_NAME.get(name) or _PARSERS_BY_TYPE.get(get_scalar_type(annotation))
