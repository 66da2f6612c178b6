"""Adding a perturbation to a photo. This is the one place where epsilon is enforced."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image, ImageChops

from atfs_sdk import process
from atfs_sdk.errors import ProtectionFailed
from atfs_sdk.geometry.shapes import Box
from atfs_sdk.geometry.texture_mask import compute_peak_limit
from atfs_sdk.geometry.working_image import WorkingImage

_STRIP_PIXELS = 500_000
_MAX_THREADS = 4
# Above both limits, the perturbation is so smooth that it is interpolated at half size and then
# doubled.
_MIN_DOUBLED_PIXELS, _MIN_DOUBLED_ENLARGEMENT = 4_000_000, 4
# The byte for a perturbation of zero, and the distance from it to epsilon.
_CODE_ZERO, _CODE_SCALE = 128, 127


def apply_perturbation(
    image: Image.Image, working_image: WorkingImage, perturbation: np.ndarray, levels: int
) -> Image.Image:
    """Return a copy of an L or RGB `image` in which no value has moved by more than `levels`.

    `perturbation` is (1, 1 or 3, H, W) at the working shape, in units of epsilon.
    """
    if not np.isfinite(perturbation).all():
        raise ProtectionFailed('The perturbation is not finite. Try precision="float32".')
    peak = compute_peak_limit(working_image.texture_mask[0])
    clipped = perturbation[0, : len(image.mode)].clip(-peak, peak)
    interpolates = (
        working_image.interpolates and working_image.working_shape != working_image.source_shape
    )
    if not interpolates:  # Rounded only once.
        clipped = np.rint(clipped * levels) / levels
    bands = [
        Image.fromarray(band)
        for band in np.rint(clipped * _CODE_SCALE + _CODE_ZERO).astype(np.uint8)
    ]
    encoded = bands[0] if len(bands) == 1 else Image.merge("RGB", bands)

    offsets = np.rint((np.arange(256) - _CODE_ZERO) / _CODE_SCALE * levels).clip(-levels, levels)
    lookup_table = (offsets + _CODE_ZERO).clip(0, 255).tolist() * len(bands)
    output = Image.new(image.mode, image.size, None)
    strip_height = max(_STRIP_PIXELS // image.width, 1)
    is_large = image.width * image.height > _MIN_DOUBLED_PIXELS
    is_doubled = (
        interpolates and is_large and image.width >= _MIN_DOUBLED_ENLARGEMENT * encoded.width
    )
    strip_height += strip_height % 2 * is_doubled

    def fill_strip(top: int) -> None:
        strip = Box(top, 0, min(strip_height, image.height - top), image.width)
        size = (strip.width, strip.height)
        sample_size = ((size[0] + 1) // 2, (size[1] + 1) // 2) if is_doubled else size
        strip_offsets = _upscale_strip(
            encoded, image.height, strip, sample_size, interpolates
        ).point(lookup_table)
        strip_offsets = strip_offsets.convert(image.mode).resize(size, Image.Resampling.NEAREST)
        output.paste(
            ImageChops.add(image.crop(strip.corners), strip_offsets, offset=-_CODE_ZERO),
            strip.corners,
        )

    tops = range(0, image.height, strip_height)
    if len(tops) == 1:
        fill_strip(0)
    else:
        with ThreadPoolExecutor(min(process.get_thread_count(), _MAX_THREADS)) as pool:
            list(pool.map(fill_strip, tops))
    return output


def _upscale_strip(
    encoded: Image.Image, height: int, strip: Box, size: tuple[int, int], interpolates: bool
) -> Image.Image:
    """Sample at `size` one full-width `strip` of the perturbation of a photo of `height` rows."""
    row_scale = encoded.height / height
    if interpolates:
        bottom = min((strip.top + strip.height) * row_scale, encoded.height)
        source = (0, strip.top * row_scale, encoded.width, bottom)
        return encoded.resize(size, Image.Resampling.LANCZOS, source)
    bias = 1e-6  # A pixel centered on a boundary takes the later cell, as `Resample` assumes.
    mapping = (encoded.width / strip.width, 0, bias, 0, row_scale, strip.top * row_scale + bias)
    return encoded.transform(size, Image.Transform.AFFINE, mapping)
