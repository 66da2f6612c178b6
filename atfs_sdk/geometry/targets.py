"""The images of the named targets. A pattern keeps its period in pixels at any size."""

import math

import numpy as np
from PIL import Image, ImageOps

from atfs_sdk.geometry.arrays import image_to_array
from atfs_sdk.geometry.shapes import Shape


def _draw_stripes(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.asarray(columns // 8 % 2 == 1)


def _draw_moire(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Superimpose two gratings that are a few degrees apart."""
    rows, columns = rows.astype(np.float32), columns.astype(np.float32)
    first, second = (
        np.sin((columns * math.cos(angle) + rows * math.sin(angle)) * 2 * math.pi / 12) > 0
        for angle in (0.0, 0.14)
    )
    return np.asarray(first & second)


def _draw_cells(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Fill cells of four pixels with random saturated colors."""
    cells = np.random.RandomState(0).rand(3, 61, 67) > 0.5
    return np.asarray(cells[:, rows // 4 % 61, columns // 4 % 67])


_PATTERNS = {"stripes": _draw_stripes, "moire": _draw_moire, "busy": _draw_cells}
TARGETS = tuple(_PATTERNS)


def evaluate_pattern(name: str, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Evaluate the pattern `name` at the coordinates `rows` and `columns`, each (H, W)."""
    return np.broadcast_to(_PATTERNS[name](rows, columns), (1, 3, *rows.shape)).astype(np.float32)


def create_target_image(target: str | Image.Image, shape: Shape) -> np.ndarray:
    """Return a named pattern, or the user's image cropped and resized to fill `shape`."""
    if isinstance(target, str):
        return evaluate_pattern(target, *np.indices(shape))
    return image_to_array(
        ImageOps.fit(target.convert("RGB"), shape[::-1], Image.Resampling.LANCZOS)
    )
