"""Measures a decoded output against its original and against the protected pixels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageChops

from atfs_sdk.photos.color import iter_strips
from atfs_sdk.photos.photo import Frame

_SQUARES = np.arange(256) ** 2


@dataclass(frozen=True)
class Difference:
    """The difference between an output and its original, over the visible pixels.

    Attributes:
        max_levels: The largest absolute difference, in levels.
        retention: The projection of the difference on the perturbation, as a fraction of the
            perturbation. From `measure_difference`, it includes the codec's own error.
        sampled: Whether it was measured on bands of rows, not on every pixel.
    """

    max_levels: int
    psnr: float
    retention: float
    sampled: bool = False


def measure_difference(frames: Iterable[tuple[Frame, Image.Image, Image.Image]]) -> Difference:
    """Measure `frames`: each is an original frame, its protected image and the decoded output."""
    total, perturbation, codec_error = np.zeros((3, 256), np.int64)
    for original, protected, decoded in frames:
        for box in iter_strips(original.image.size):
            mask = original.alpha and original.alpha.crop(box)
            before, after = original.image.crop(box), decoded.crop(box)
            after = after if after.mode == before.mode else after.convert(before.mode)
            total += (counts := _count_differences(before, after, mask))
            if decoded is protected:
                perturbation += counts
            else:
                perturbation += _count_differences(before, expected := protected.crop(box), mask)
                codec_error += _count_differences(expected, after, mask)
    if not total.any():  # No pixel is visible, so none needs protection.
        return Difference(0, math.inf, 1)
    if not total[1:].any() or not perturbation[1:].any():
        return Difference(0, math.inf, 0)
    # The law of cosines gives the projection from the three squared distances.
    retention = (total + perturbation - codec_error) @ _SQUARES / (2 * perturbation @ _SQUARES)
    psnr = 10 * math.log10(255**2 * total.sum() / (total @ _SQUARES))
    return Difference(int(total.nonzero()[0][-1]), psnr, float(retention))


def _count_differences(
    first: Image.Image, second: Image.Image, mask: Image.Image | None
) -> np.ndarray:
    """Return the histogram of absolute differences, summed over the channels."""
    histogram = ImageChops.difference(first, second).histogram(mask)
    return np.asarray(np.reshape(histogram, (-1, 256)).sum(0))
