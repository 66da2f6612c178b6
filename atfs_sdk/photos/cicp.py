"""Converts color that ITU-T H.273 code points describe, including HDR, to sRGB."""

from functools import cache, lru_cache

import numpy as np

_PQ, _HLG, _LINEAR = 16, 18, 8
_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
_DISPLAY_P3 = [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]]
_TO_SRGB = {9: _BT2020, 11: _DISPLAY_P3, 12: _DISPLAY_P3}
_WHITE_NITS = 203  # where ITU-R BT.2408 puts diffuse white
_KNEE = 0.6  # Highlights are compressed above this fraction of white.


def differs_from_srgb(primaries: int, transfer: int) -> bool:
    return primaries in _TO_SRGB or transfer in (_PQ, _HLG, _LINEAR)


def convert_to_srgb(values: np.ndarray, primaries: int, transfer: int) -> np.ndarray:
    """Convert 8-bit or 16-bit RGB `values` to 8-bit sRGB."""
    matrix = np.array(_TO_SRGB.get(primaries, np.eye(3)), np.float32).T
    linear = np.maximum(
        _get_linear_table(np.iinfo(values.dtype).max, transfer).take(values) @ matrix, 0
    )
    if transfer in (_PQ, _HLG):  # Scaling all three channels alike keeps the hue.
        red, green, blue = np.moveaxis(linear, -1, 0)
        peak = np.maximum(np.maximum(red, green), np.maximum(blue, _KNEE))
        linear *= ((1 - (1 - _KNEE) ** 2 / (peak - 2 * _KNEE + 1)) / peak)[..., None]
    indices = (np.minimum(linear, 1) * 65535 + 0.5).astype(np.uint16)
    return np.asarray(_get_srgb_table().take(indices))


@cache
def _get_srgb_table() -> np.ndarray:
    linear = np.arange(65536) / 65535
    encoded = np.where(linear < 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (encoded * 255).round().astype(np.uint8)


@lru_cache(8)
def _get_linear_table(white: int, transfer: int) -> np.ndarray:
    return _convert_to_linear(np.arange(white + 1) / white, transfer).astype(np.float32)


def _convert_to_linear(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Convert `signal` to linear light, where 1 is diffuse white."""
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)
        return np.asarray(ratio ** (8192 / 1305) * 10_000 / _WHITE_NITS)
    if transfer == _HLG:  # as a 1000-nit display shows it
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene_light = np.where(signal <= 0.5, signal**2 / 3, upper)
        return np.asarray(scene_light**1.2 * 1000 / _WHITE_NITS)
    if transfer == _LINEAR:
        return signal
    return np.asarray(np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4))
