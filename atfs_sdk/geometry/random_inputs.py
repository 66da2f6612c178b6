"""The networks' random inputs. They cannot be reproduced without the original's seed."""

from typing import NamedTuple

import numpy as np

from atfs_sdk.geometry.shapes import Shape
from atfs_sdk.geometry.targets import evaluate_pattern

PERIOD = 32  # of a pattern network's learned tiles, in pixels
_BAND_HEIGHT = 64  # rows that share one shift
# Encoders have this stride, so only a shift by its multiples keeps a pattern's effect.
_SHIFT_STRIDE = 8


def sample_noise(count: int, shape: Shape, seed: int) -> np.ndarray:
    """Return the white noise, (count, 1, H, W), that a grain network shapes."""
    return np.random.default_rng(seed).standard_normal((count, 1, *shape), np.float32)


class Layout(NamedTuple):
    """The positions of a pattern network's tiles, with each band of rows shifted at random.

    Attributes:
        target_image: (N, 3, H, W), the target shifted in the same way.
        tile_coordinates: (N, 2, H, W), each pixel's row and column in its tile.
    """

    target_image: np.ndarray
    tile_coordinates: np.ndarray


def create_layout_rng(seed: int) -> np.random.RandomState:
    """Return the legacy generator, with which stored networks keep their outputs."""
    return np.random.RandomState(seed % 2**32)


def sample_layout(count: int, shape: Shape, target: str, rng: np.random.RandomState) -> Layout:
    height = shape[0]
    shifts_shape = (count, height // _BAND_HEIGHT + 2, 2)
    shifts = rng.randint(PERIOD // _SHIFT_STRIDE, size=shifts_shape, dtype=np.int32) * _SHIFT_STRIDE
    first_row = rng.randint(_BAND_HEIGHT // PERIOD) * PERIOD
    row_shifts = shifts[:, (np.arange(height) + first_row) // _BAND_HEIGHT]
    tile_coordinates = np.indices(shape, np.int32) + row_shifts.transpose(0, 2, 1)[..., None]
    return Layout(
        np.concatenate(
            [evaluate_pattern(target, *coordinates) for coordinates in tile_coordinates]
        ),
        tile_coordinates % PERIOD,
    )
