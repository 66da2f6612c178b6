"""Random crops of the training photos, at the scales that an editor reads."""

import random
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageOps, ImageStat
from torch import Tensor


def sample_crops(
    photos: Sequence[Image.Image],
    count: int,
    size: int,
    side_range: tuple[float, float],
    is_grayscale: bool,
    rng: random.Random,
) -> Tensor:
    """Return square crops of `size`, with color jitter, from photos downscaled to `side_range`.

    Each is the one of two candidates with more contrast, which is closer to a whole photo's.
    """
    crops = []
    for _ in range(count):
        candidates = [_sample_crop(rng.choice(photos), size, side_range, rng) for _ in range(2)]
        crop = max(candidates, key=_measure_contrast)
        pixels = torch.from_numpy(
            np.array(crop.convert("L" if is_grayscale else "RGB").convert("RGB"))
        )
        tint = torch.tensor([1.0 if is_grayscale else rng.uniform(0.93, 1.07) for _ in range(3)])
        crops.append((pixels / 255) ** rng.uniform(0.8, 1.25) * tint)
    return torch.stack(crops).permute(0, 3, 1, 2).clamp(0, 1).contiguous()


def sample_typical_crop(
    photos: Sequence[Image.Image], size: int, side_range: tuple[float, float], rng: random.Random
) -> Image.Image:
    """Return a crop with about its photo's contrast: encoders normalize over their input."""
    photo = rng.choice(photos)
    photo_contrast = _measure_contrast(photo.resize((64, 64), Image.Resampling.NEAREST))
    crops = [_sample_crop(photo, size, side_range, rng) for _ in range(3)]
    crop = min(crops, key=lambda candidate: abs(_measure_contrast(candidate) - photo_contrast))
    gamma = rng.uniform(0.8, 1.25)
    return crop.point([round(255 * (level / 255) ** gamma) for level in range(256)] * 3)


def _measure_contrast(image: Image.Image) -> float:
    return sum(ImageStat.Stat(image).stddev)


def _sample_crop(
    photo: Image.Image, size: int, side_range: tuple[float, float], rng: random.Random
) -> Image.Image:
    short_side = min(photo.size)
    side = side_range[0] * (side_range[1] / side_range[0]) ** rng.random()
    span = min(size * max(short_side / side, 1), short_side)
    left, top = (rng.randint(0, int(length - span)) for length in photo.size)
    box = (left, top, left + span, top + span)
    crop = photo.resize((size, size), Image.Resampling.LANCZOS, box)
    return ImageOps.mirror(crop) if rng.random() < 0.5 else crop
