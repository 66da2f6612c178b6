"""Builds an ICC profile for a file that names its color space without embedding one."""

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from atfs_sdk.photos.profiles import assemble_profile

# The x and y of white, red, green and blue, in the order of a PNG's cHRM chunk.
_SRGB = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_ADOBE_RGB = (0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_SRGB_TOLERANCE = 0.002
_D50 = np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


def build_adobe_rgb_profile() -> bytes | None:
    return build_profile(_ADOBE_RGB, 563 / 256)


@lru_cache(4)
def build_profile(chromaticities: Sequence[float], exponent: float) -> bytes | None:
    """Return an ICC v2 matrix profile, or None if `chromaticities` are sRGB's or are invalid.

    Args:
        chromaticities: A tuple of the x and y of white, red, green and blue.
        exponent: The power that turns a stored value into linear light, such as 2.2.
    """
    if len(chromaticities) != len(_SRGB):
        return None
    if np.allclose(chromaticities, _SRGB, rtol=0, atol=_SRGB_TOLERANCE):
        return None
    x, y = np.reshape(chromaticities, (4, 2)).T
    xyz = np.stack([x, y, 1 - x - y])
    if y[0] <= 0 or np.abs(xyz).max() > 2 or abs(np.linalg.det(xyz[:, 1:])) < 1e-3:
        return None
    white = xyz[:, 0] / y[0]
    scales, cone_responses = np.linalg.solve(xyz[:, 1:], white), _BRADFORD @ white
    if scales.min() <= 0 or cone_responses.min() < 0.05 or scales.max() > 10:
        return None  # White lies outside the primaries, or is far from neutral.
    adaptation = np.linalg.solve(_BRADFORD, np.diag(_BRADFORD @ _D50 / cone_responses) @ _BRADFORD)
    red, green, blue = (adaptation @ (xyz[:, 1:] * scales)).T
    name = b"Adobe RGB compatible\0" if chromaticities == _ADOBE_RGB else b"Calibrated RGB\0"
    tags = {
        b"desc": struct.pack(">4s4xI", b"desc", len(name)) + name + bytes(78),
        b"cprt": b"text\0\0\0\0No copyright\0",
        **{
            tag: b"XYZ \0\0\0\0" + _pack_fixed_point(values)
            for tag, values in [(b"wtpt", _D50), (b"rXYZ", red), (b"gXYZ", green), (b"bXYZ", blue)]
        },
        **dict.fromkeys(
            [b"rTRC", b"gTRC", b"bTRC"], struct.pack(">4s4xIH", b"curv", 1, round(exponent * 256))
        ),
    }
    header = struct.pack(
        ">8xI12s6H4s28x", 0x02100000, b"mntrRGB XYZ ", 2000, 1, 1, 0, 0, 0, b"acsp"
    )
    indices = {tag: index for index, tag in enumerate(tags)}
    return assemble_profile(
        header + _pack_fixed_point(_D50), indices, dict(enumerate(tags.values()))
    )


def _pack_fixed_point(values: Iterable[float]) -> bytes:
    return struct.pack(">3i", *(round(value * 65536) for value in values))
