"""What protection does to the perceptual hashes by which moderation recognizes a known photo."""

from dataclasses import dataclass

import imagehash
import numpy as np

from atfs_sdk.evaluate.distortions import distort
from benchmarks.common import format_markdown
from benchmarks.strength.methods import Method
from benchmarks.strength.photos import Uploads, decode_image

_HASHES = {"aHash": imagehash.average_hash, "dHash": imagehash.dhash, "pHash": imagehash.phash}
_CONTROL_DISTORTIONS = {"saving as JPEG 75": "jpeg75", "a crop to 97%": "crop97"}


def _compute_pdq(photo):
    import pdqhash

    return imagehash.ImageHash(pdqhash.compute(np.asarray(photo))[0].astype(bool))


@dataclass(frozen=True)
class Hashes:
    """The bits that differ from the original's hash, beside those for two ordinary changes."""

    uploads: Uploads
    methods: tuple[Method, ...]

    def measure(self, context):
        hashes = _HASHES | ({"PDQ": _compute_pdq} if context.pdq else {})
        for name, upload in context.load_uploads(self.uploads).items():
            original = decode_image(upload)
            copies = {
                method.name: decode_image(context.run_method(method, upload)[0])
                for method in self.methods
            }
            copies |= {
                change: distort(original, distortion)
                for change, distortion in _CONTROL_DISTORTIONS.items()
            }
            original_hashes = {
                algorithm: compute_hash(original) for algorithm, compute_hash in hashes.items()
            }
            for change, copy in copies.items():
                bits = {
                    algorithm: int(hashes[algorithm](copy) - original_hashes[algorithm])
                    for algorithm in hashes
                }
                yield {"change": change, "photo": name} | bits

    def format_table(self, figures):
        algorithms = list(figures.columns[2:])
        rows = [
            [
                change,
                *(
                    f"{group[algorithm].mean():.1f}, at most {group[algorithm].max()}"
                    for algorithm in algorithms
                ),
            ]
            for change, group in figures.groupby("change", sort=False)
        ]
        return format_markdown(["Change", *algorithms], rows)
