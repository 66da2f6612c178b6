"""Whether a face embedder still recognizes the faces of a protected photo."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from atfs_sdk.evaluate.distortions import add_noise, distort
from atfs_sdk.evaluate.metrics import compute_rms
from atfs_sdk.extractors import FaceEmbedder
from atfs_sdk.faces.recognizer import FaceRecognizer
from atfs_sdk.geometry.alignment import align_face


@dataclass(frozen=True)
class IdentityComparison:
    """One embedder on the protected photo and on noise of the same RMS, after a distortion.

    Attributes:
        similarity, noise_similarity: The highest cosine of any face to itself in the original.
    """

    model: str
    after: str
    face_count: int
    similarity: float
    noise_similarity: float
    max_similarity: float

    @property
    def passed(self) -> bool:
        return self.similarity <= self.max_similarity

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"passed": self.passed}


def compare_identities(
    embedder: FaceEmbedder, original: Image.Image, copy: Image.Image, distortions: Sequence[str]
) -> tuple[list[IdentityComparison], dict[str, Image.Image]]:
    """A comparison for each of `distortions`, and the largest face's labelled crops.

    Both are empty if `original` has no face.
    """
    recognizer = FaceRecognizer([embedder])
    if not (faces := recognizer.detect_faces(original)):
        return [], {}
    noisy = add_noise(original, compute_rms(original, copy))
    comparisons = []
    for distortion in distortions:
        results = [
            recognizer.compare_images(original, faces, distort(image, distortion))
            for image in (copy, noisy)
        ]
        similarity, noise_similarity = (max(map(max, result.values())) for result in results)
        comparisons.append(
            IdentityComparison(
                embedder.name,
                distortion,
                len(results[0]),
                float(similarity),
                float(noise_similarity),
                embedder.max_similarity,
            )
        )
    images = {"original": original, "noise": noisy, "protected": copy}
    crops = {
        f"{embedder.name} input: {label}": align_face(image, faces[0], 2 * embedder.side)
        for label, image in images.items()
    }
    return comparisons, crops
