"""The square around a face on which its perturbation is optimized, and blending it back."""

import math

import numpy as np
from PIL import Image

from atfs_sdk.geometry.alignment import (
    TEMPLATE_SIDE,
    Face,
    estimate_alignment,
    get_scale,
    invert_transform,
    transform_points,
)
from atfs_sdk.geometry.projection import apply_perturbation
from atfs_sdk.geometry.working_image import ResolutionPolicy, WorkingImage

# The ellipse in which the face's perturbation replaces the generator's, in the template's pixels.
_CENTER, _RADII = np.array([56.0, 60.0]), np.array([62.0, 76.0])
_BLEND_WIDTH = 0.22  # as a fraction of the radii
_OVERSAMPLING = 1.42  # patch pixels for each of the embedder's, which a bilinear warp would blur
_TAPER_WIDTH = 12  # The perturbation fades to zero over this distance inside the aligned crop.
_FOCUS_CENTER, _FOCUS_RADIUS = np.array([56.0, 66.0]), 70.0  # where `focus` is 1, and 1 / e


class FacePatch:
    """One face of an L or RGB image, at about the resolution that an embedder of `side` reads.

    Attributes:
        pixels: The original's patch, (1, 3, S, S).
        scale: How many of its pixels make one of the template's, and at least 1.
        landmarks: The face's landmarks in `pixels`.
        opacity: (1, 1, S, S). 1 where the patch replaces the image, falling to 0 around the face.
        taper: (1, 1, S, S). It falls to 0 at the aligned crop's border, which would otherwise show.
        focus: (1, 1, S, S). A factor on the perceptual threshold. It falls toward the forehead and
            the background, where a pattern shows most and moves an embedding least.
    """

    def __init__(self, original: Image.Image, face: Face, side: int) -> None:
        alignment = estimate_alignment(face.landmarks)
        radius = math.ceil(_RADII.max() * get_scale(alignment))
        left, top = (round(value) - radius for value in transform_points(alignment, _CENTER))
        self._box = (left, top, left + 2 * radius, top + 2 * radius)
        self._policy = ResolutionPolicy(
            round(2 * _RADII.max() * _OVERSAMPLING * side / TEMPLATE_SIDE), 1, 1, True
        )
        self._original = original.crop(self._box)  # Outside the image it is black, as in the tools.
        self._working_image = WorkingImage(self._original, self._policy, masking=False)
        self.pixels = self._working_image.pixels
        self.is_grayscale = self._working_image.is_grayscale
        self.side = self._working_image.working_shape[0]
        zoom = self.side / (2 * radius)
        self.scale = max(zoom * get_scale(alignment), 1.0)
        self.landmarks = (face.landmarks - (left, top)) * zoom

        points = np.indices(self._working_image.working_shape)[::-1].transpose(1, 2, 0) + 0.5
        aligned = transform_points(invert_transform(estimate_alignment(self.landmarks)), points)
        distance = np.linalg.norm((aligned - _CENTER) / _RADII, axis=2)
        source = points / zoom + (left, top)
        is_inside = ((source >= 0) & (source <= original.size)).all(2)
        self.opacity = _apply_smoothstep((1 - distance) / _BLEND_WIDTH)
        focus = np.exp(-np.square((aligned - _FOCUS_CENTER) / _FOCUS_RADIUS).sum(2))
        self.focus = focus.astype(np.float32)[None, None]
        margin = np.minimum(aligned, TEMPLATE_SIDE - aligned).min(2)
        self.taper = _apply_smoothstep(is_inside * (margin / _TAPER_WIDTH + 0.25))

    def extract_perturbation(self, protected: Image.Image) -> np.ndarray:
        """The difference between `protected` and the original on this patch, from -1 to 1."""
        current = WorkingImage(protected.crop(self._box), self._policy, masking=False)
        return np.asarray(current.pixels - self.pixels)

    def blend_perturbation(
        self, protected: Image.Image, perturbation: np.ndarray, levels: int
    ) -> None:
        """Replace the perturbation of the face in `protected`, in place.

        `perturbation` is (1, 1 or 3, S, S), in units of epsilon. The result is a weighted mean of
        two images within `levels` of the original, so it is within `levels` too.
        """
        patch = apply_perturbation(self._original, self._working_image, perturbation, levels)
        mask = Image.fromarray(np.rint(self.opacity[0, 0] * 255).astype(np.uint8))
        protected.paste(patch, self._box, mask.resize(patch.size, Image.Resampling.BILINEAR))


def _apply_smoothstep(values: np.ndarray) -> np.ndarray:
    values = values.clip(0, 1).astype(np.float32)[None, None]
    return np.asarray(values**2 * (3 - 2 * values))
