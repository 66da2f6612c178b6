"""A model's outputs for clean and noisy photos, which recur in every run.

No method's output or timing is cached. Deleting the directory changes no figure.
"""

import hashlib
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from atfs_sdk.files import write_atomically
from benchmarks.common import encode_image, make_sample_photo


class OutputCache:
    """`origin` names the weights. A probe shows whether the code still computes the same."""

    def __init__(self, root: Path, origin: str, run):
        self._directory, self._run = root / _hash_bytes(origin.encode()), run
        probe, path = run(make_sample_photo(64, 64)), self._directory / "probe.png"
        if path.exists() and not _is_equal_within_rounding(Image.open(path), probe):
            shutil.rmtree(self._directory)
        if not path.exists():
            write_atomically(path, encode_image(probe, "PNG"))

    def get_output(self, photo):
        path = self._directory / f"{_hash_bytes(repr(photo.size).encode() + photo.tobytes())}.png"
        if not path.exists():
            write_atomically(path, encode_image(self._run(photo), "PNG", compress_level=1))
        return Image.open(path).convert("RGB")


def _hash_bytes(data):
    return hashlib.sha256(data).hexdigest()[:24]


def _is_equal_within_rounding(first, second):
    return first.size == second.size and np.abs(np.asarray(first, int) - second).mean() < 0.02
