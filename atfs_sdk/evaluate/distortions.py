"""Distortions that a protected photo may undergo, and the noise to compare it with."""

import io
import re

import numpy as np
from PIL import Image, ImageFilter

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.geometry.shapes import compute_editor_shape


def downscale_image(image: Image.Image, side: int, multiple: int = 1) -> Image.Image:
    """Downscale to a short side of at most `side`, with both sides rounded down to `multiple`."""
    width, height = compute_editor_shape(image.size, side, multiple)
    return image.resize((width, height), Image.Resampling.LANCZOS)


def add_noise(image: Image.Image, rms: float) -> Image.Image:
    """Add noise of random sign, mixing two integer amplitudes so that its RMS is `rms` levels."""
    pixels, rng, low = np.asarray(image, np.int16), np.random.RandomState(0), int(rms)
    signs = rng.choice([-1, 1], pixels.shape)
    amplitude = low + (rng.rand(*pixels.shape) < (rms**2 - low**2) / (2 * low + 1))
    return Image.fromarray((pixels + signs * amplitude).clip(0, 255).astype(np.uint8))


def distort(image: Image.Image, distortion: str) -> Image.Image:
    """Apply `distortion`: "direct" for none, or an operation and an amount from 1 to 100.

    jpegQ and webpQ save at that quality. resizeP downscales to P percent and upscales again, scaleP
    only downscales, and cropP keeps the center. noiseS and blurS are Gaussian, in levels and in
    pixels.
    """
    if distortion == "direct":
        return image
    match = re.fullmatch(r"(jpeg|webp|resize|scale|crop|noise|blur)([1-9]\d?|100)", distortion)
    if match is None:
        raise ConfigurationError(f"{distortion!r} is not like direct, jpeg75, webp80 or resize50.")
    operation, amount = match[1], int(match[2])
    width, height = (max(round(length * amount / 100), 1) for length in image.size)
    if operation in ("resize", "scale"):
        downscaled = image.resize((width, height), Image.Resampling.LANCZOS)
        return (
            downscaled
            if operation == "scale"
            else downscaled.resize(image.size, Image.Resampling.LANCZOS)
        )
    if operation == "crop":
        left, top = (image.width - width) // 2, (image.height - height) // 2
        return image.crop((left, top, left + width, top + height))
    if operation == "blur":
        return image.filter(ImageFilter.GaussianBlur(amount))
    if operation == "noise":
        noisy = np.random.RandomState(1).normal(np.asarray(image), amount)
        return Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8))
    file = io.BytesIO()
    image.save(file, operation, quality=amount)
    return Image.open(file, formats=[operation]).convert("RGB")


def get_geometric_distortion(distortion: str) -> str:
    """Return the part of `distortion` that the original needs too, for the two to be comparable."""
    return distortion if distortion.startswith(("crop", "scale")) else "direct"
