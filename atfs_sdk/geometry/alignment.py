"""The similarity transform with which face tools crop a face for an embedder."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

TEMPLATE_SIDE = 112
# ArcFace's positions of the eyes, the nose tip and the mouth corners in a crop of TEMPLATE_SIDE.
TEMPLATE = 0.5 + np.array(
    [(38.29, 51.70), (73.53, 51.50), (56.03, 71.74), (41.55, 92.37), (70.73, 92.20)]
)
# Differences between landmark detectors, as a scale and a shift in the template's pixels.
_ALIGNMENT_ERRORS = ((1.07, (2, -2)), (1.07, (-2, 2)), (0.93, (2, 2)), (0.93, (-2, -2)))


@dataclass(frozen=True, eq=False)
class Face:
    """One detection.

    Attributes:
        landmarks: (5, 2), in the order of `TEMPLATE`.
        center, size: The center and the longer side of the detector's box, in pixels.
        score: The detector's confidence, from 0 to 1.
    """

    landmarks: np.ndarray
    center: np.ndarray
    size: float
    score: float

    def transform(self, matrix: np.ndarray) -> "Face":
        """Map the face through a (2, 3) similarity transform."""
        landmarks, center = (transform_points(matrix, xy) for xy in (self.landmarks, self.center))
        return Face(landmarks, center, self.size * get_scale(matrix), self.score)

    def coincides_with(self, other: "Face") -> bool:
        """Whether both are detections of one face."""
        smaller, larger = sorted((self.size, other.size))
        return bool(larger < 2 * smaller and np.hypot(*self.center - other.center) < 0.4 * larger)


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a (2, 3) affine `matrix` to (..., 2) `points`."""
    return np.asarray(points @ matrix[:, :2].T + matrix[:, 2])


def get_scale(matrix: np.ndarray) -> float:
    """The factor by which a (2, 3) similarity transform multiplies lengths."""
    return float(np.hypot(*matrix[:, 0]))


def invert_transform(matrix: np.ndarray) -> np.ndarray:
    """The inverse of a (2, 3) affine transform."""
    return np.linalg.inv(np.vstack([matrix, (0, 0, 1)]))[:2]


def estimate_alignment(landmarks: np.ndarray) -> np.ndarray:
    """The (2, 3) transform from the template's coordinates to those of `landmarks`.

    As in the tools, it is the inverse of the least-squares fit of `landmarks` to the template.
    """
    source, target = landmarks @ (1, 1j), TEMPLATE @ (1, 1j)
    centered = source - source.mean()
    factor = np.vdot(centered, centered) / np.vdot(centered, target - target.mean())
    offset = source.mean() - factor * target.mean()
    return np.array(
        [[factor.real, -factor.imag, offset.real], [factor.imag, factor.real, offset.imag]]
    )


def displace_landmarks(face: Face) -> list[Face]:
    """`face` as other tools' landmark detectors might align it."""
    alignment, center = estimate_alignment(face.landmarks), TEMPLATE.mean(0)
    templates = ((TEMPLATE - center) * scale + center + shift for scale, shift in _ALIGNMENT_ERRORS)
    return [replace(face, landmarks=transform_points(alignment, points)) for points in templates]


def warp_image(image: Image.Image, matrix: np.ndarray, side: int) -> Image.Image:
    """A square of `side` pixels whose point p is the point `matrix` p of `image`.

    As in the tools, it is bilinear without antialiasing, and black outside `image`.
    """
    coefficients = matrix.ravel().tolist()
    return image.transform(
        (side, side), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
    )


def align_face(image: Image.Image, face: Face, side: int) -> Image.Image:
    """The RGB crop of `side` pixels that an embedder reads."""
    step = TEMPLATE_SIDE / side
    matrix = estimate_alignment(face.landmarks) * (step, step, 1)
    return warp_image(image, matrix, side).convert("RGB")
