"""Finding the crops that a face editor would take."""

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from atfs_sdk import process
from atfs_sdk.extractors.base import hash_files
from atfs_sdk.extractors.face import YUNET, is_model_cached, resolve_model_path
from atfs_sdk.faces.detector import load_detector
from atfs_sdk.faces.recognizer import FaceRecognizer
from atfs_sdk.geometry.alignment import Face
from atfs_sdk.geometry.shapes import Box

_SEARCH_SIDE = 800
_SIZE_STEP = 1.05  # between the face sizes that the cascade tries. Larger steps miss faces.
# Editors take the whole head. The cascade frames brow to chin, and YuNet hairline to chin.
_HEAD_PER_CASCADE_FACE, _HEAD_PER_YUNET_FACE = 1.6, 1.5


class FaceFinder:
    """Uses `recognizer`'s detectors, or else YuNet if it is downloaded, or else an LBP cascade."""

    def __init__(self, recognizer: FaceRecognizer | None = None) -> None:
        self._detect: Callable[[Image.Image], list[Face]] | None = None
        self.fingerprint_fields: dict[str, object] = {}
        if recognizer:
            self._detect = recognizer.detect_faces
            self.fingerprint_fields["detectors"] = recognizer.detector_digests
        elif importlib.util.find_spec("huggingface_hub") and is_model_cached(YUNET):
            path = resolve_model_path(YUNET)
            self._detect = load_detector(path).detect_faces
            self.fingerprint_fields["detectors"] = [hash_files(path)]
        else:
            _load_cascade()

    def find_boxes(self, image: Image.Image) -> list[Box]:
        """Return a square around each head, in the pixels of `image`, largest first."""
        if self._detect is None:
            return _find_with_cascade(image)
        faces = self._detect(image)
        return [_fit_box(image, face.center, face.size * _HEAD_PER_YUNET_FACE) for face in faces]


def find_faces(image: Image.Image) -> list[Box]:
    """`FaceFinder.find_boxes`, with the best detector that is installed."""
    return FaceFinder().find_boxes(image)


def _fit_box(image: Image.Image, center: np.ndarray, size: float) -> Box:
    """The square of `size` around `center`, shrunk and moved to lie inside `image`."""
    side = min(round(size), *image.size)
    left, top = (
        min(max(round(coordinate - side / 2), 0), length - side)
        for coordinate, length in zip(center.tolist(), image.size, strict=True)
    )
    return Box(top, left, side, side)


def _load_cascade() -> Any:
    from skimage import data, feature

    return process.get_or_load(
        "faces", lambda: feature.Cascade(data.lbp_frontal_face_cascade_filename())
    )


def _find_with_cascade(image: Image.Image) -> list[Box]:
    """Upright, frontal faces only.

    It errs toward finding too many: a false face costs time, but a missed one is unprotected.
    """
    thumbnail = image.convert("L")
    thumbnail.thumbnail((_SEARCH_SIDE, _SEARCH_SIDE))
    short_side, scale = min(thumbnail.size), image.width / thumbnail.width
    if short_side < 24:
        return []
    detections = _load_cascade().detect_multi_scale(
        np.array(thumbnail),
        scale_factor=_SIZE_STEP,
        step_ratio=1,
        min_neighbor_number=10,
        min_size=(max(short_side // 16, 24),) * 2,
        max_size=(short_side, short_side),
    )
    boxes = []
    for face in _remove_duplicates(detections):
        center = (np.array([face["c"], face["r"]]) + face["width"] / 2) * scale
        boxes.append(_fit_box(image, center, face["width"] * scale * _HEAD_PER_CASCADE_FACE))
    return boxes


def _remove_duplicates(detections: list[dict[str, int]]) -> list[dict[str, int]]:
    """Drop each detection that is centered in a larger one: a face is found at several sizes."""
    unique: list[dict[str, int]] = []
    for face in sorted(detections, key=lambda face: -face["width"]):
        if not any(
            all(0 <= face[axis] + face["width"] / 2 - other[axis] < other["width"] for axis in "rc")
            for other in unique
        ):
            unique.append(face)
    return unique
