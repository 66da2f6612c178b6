"""Conversion between Pillow's images and float arrays."""

import numpy as np
from PIL import Image

from atfs_sdk.geometry.shapes import Shape, get_shape


def image_to_array(image: Image.Image) -> np.ndarray:
    """Convert an L or RGB image to (1, C, H, W), from 0 to 1."""
    levels = np.stack([np.asarray(band) for band in image.split()])[None]
    return np.asarray(levels / np.float32(255))


def resize_array(
    array: np.ndarray, shape: Shape, method: Image.Resampling = Image.Resampling.LANCZOS
) -> np.ndarray:
    """Resize `array`, (1, C, H, W), with Pillow and without rounding."""
    if get_shape(array) == shape:
        return array
    images = (Image.fromarray(channel).resize(shape[::-1], method) for channel in array[0])
    return np.stack([np.asarray(image) for image in images])[None]
