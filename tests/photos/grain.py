"""A quick protector that adds plain grain, for tests of retention."""

import numpy as np
from PIL import Image

from atfs_sdk.photos.retention import MIN_RETENTION
from atfs_sdk.testing import FakeProtector


class GrainProtector(FakeProtector):
    """Adds gray grain of up to 6 levels, which is coarser on a larger photo."""

    _min_retention = MIN_RETENTION

    def _get_engine(self):
        engine = super()._get_engine()
        engine.perturb = _add_grain
        return engine


def _add_grain(image, seed, on_step):
    scale = min(512 / min(image.size), 1) * 0.75
    shape = [max(round(side * scale), 1) for side in image.size[::-1]]
    noise = np.random.default_rng(seed).normal(0, 5, shape).astype("f")
    grain = np.asarray(Image.fromarray(noise).resize(image.size)).clip(-6, 6).round()
    grain[0, 0] = 6 if np.asarray(image.convert("L"))[0, 0] < 128 else -6
    pixels = np.asarray(image) + (grain if image.mode == "L" else grain[..., None])
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), []


def measure_retention(original, protected, output):
    """Return the fraction of the perturbation that `output` retains."""
    before, expected, after = (
        np.asarray(i.convert("RGB"), float) for i in (original, protected, output)
    )
    return ((after - before) * (expected - before)).sum() / ((expected - before) ** 2).sum()
