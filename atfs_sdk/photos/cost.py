"""Estimates a file's time and memory from its headers. `benchmarks/limits.py` checks this.

Seconds are for one core, the `fast` preset, and the slowest content of each format.
"""

from collections.abc import Sequence
from typing import NamedTuple

from atfs_sdk.photos.containers import Container
from atfs_sdk.photos.sizes import Size, plan_fit


class _Cost(NamedTuple):
    seconds: float  # for a megapixel
    memory: float  # bytes for a pixel


_DECODE_COSTS = {
    "JPEG": _Cost(0.015, 8),
    "PNG": _Cost(0.09, 13),
    "WEBP": _Cost(0.07, 17),
    "AVIF": _Cost(0.10, 18),
    "HEIF": _Cost(0.10, 9),
    "GIF": _Cost(0.03, 14),
    "TIFF": _Cost(0.08, 16),
    "BMP": _Cost(0.03, 10),
}
# Includes adding the perturbation, choosing the quality and measuring the output.
_ENCODE_COSTS = {
    "JPEG": _Cost(0.04, 8),
    "PNG": _Cost(0.15, 16),
    "WEBP": _Cost(0.80, 45),
    "AVIF": _Cost(0.60, 45),
    "GIF": _Cost(0.20, 14),
    "TIFF": _Cost(0.16, 14),
    "BMP": _Cost(0.04, 14),
}
_PROGRESSIVE_ENCODE_COST = _Cost(0.09, 9)
# Bytes for a pixel of a finished file. Several wait together, and the service copies them to JSON.
_FILE_BYTES = {"JPEG": 1, "AVIF": 1}  # or else 4
_COPY_COUNT = 5
_CONVERSION_COST = _Cost(0.20, 10)
_DEFAULT_OUTPUT_FORMATS = {"HEIF": "JPEG", "GIF": "PNG"}
_RESIZING_SECONDS = 0.03  # for a megapixel
_MEGABYTE_SECONDS = {
    "HEIF": 0.15,
    "AVIF": 0.15,
    "WEBP": 0.1,
    "JPEG": 0.05,
}  # 0.02 for other formats
_METADATA_KEYS = ("exif", "xmp", "extended_xmp")
_FRAME_SECONDS = 0.003
_PROFILE_SECONDS = 0.1
_MIN_WORKING_SIDE, _WORKING_SIDE = 32, 512  # the short side of the generator's working image
_GENERATOR_SECONDS = 1.1  # for a megapixel


def estimate_cost(
    container: Container, sizes: Sequence[Size], *, scale_factor: int = 1, converting: bool = False
) -> tuple[float, float]:
    """Return the seconds and bytes of memory needed to protect `container` at all `sizes`."""
    stored = sum(width * height for width, height in container.sizes) + container.extra_pixels
    decoded = stored / scale_factor**2
    decoding, conversion = (
        _DECODE_COSTS[container.format],
        _CONVERSION_COST if converting else _Cost(0, 0),
    )
    seconds = (
        (decoding.seconds * stored + conversion.seconds * decoded) / 1e6
        + container.extra_seconds
        + _MEGABYTE_SECONDS.get(container.format, 0.02) * sum(map(len, container.streams)) / 1e6
        + min(sum(len(container.info.get(key) or b"") for key in _METADATA_KEYS) / 1e6, 2)
        + _PROFILE_SECONDS * len({page.profile for page in container.pages} - {None})
    )
    memory, files = 0.0, []
    for size in sizes:
        format = size.format or _DEFAULT_OUTPUT_FORMATS.get(container.format, container.format)
        encoding, pixels = _ENCODE_COSTS[format], 0
        for frame in container.sizes:
            # Headers give the frame before it is oriented, so take the larger orientation.
            (width, height), _ = max(
                (plan_fit(candidate, size) for candidate in (frame, frame[::-1])),
                key=lambda fit: min(fit[0]),
            )
            pixels += width * height
            seconds += _estimate_engine_seconds(width, height)
        if container.progressive and format == "JPEG":
            encoding = _PROGRESSIVE_ENCODE_COST
        seconds += encoding.seconds * pixels / 1e6
        seconds += _RESIZING_SECONDS * decoded / 1e6 * (pixels < stored)
        memory = max(memory, encoding.memory * pixels)
        files.append(_FILE_BYTES.get(format, 4) * pixels)
    memory += (decoding.memory + conversion.memory) * decoded
    # A decoder frees its coefficients before the output is made.
    memory = max(memory, container.coefficient_bytes + decoding.memory * decoded)
    if files[1:]:
        memory = max(memory + sum(files) - max(files), _COPY_COUNT * sum(files))
    return seconds, memory


def estimate_decoder_memory(container: Container) -> float:
    """Return the bytes that decoding the largest frame at full size may need."""
    pixels = max(width * height for width, height in container.sizes) + container.extra_pixels
    return _DECODE_COSTS[container.format].memory * pixels + container.coefficient_bytes


def _estimate_engine_seconds(width: int, height: int) -> float:
    scale = min(_WORKING_SIDE / min(width, height), 1)
    working_width, working_height = (
        max(length * scale, _MIN_WORKING_SIDE) for length in (width, height)
    )
    return _FRAME_SECONDS + _GENERATOR_SECONDS * working_width * working_height / 1e6
