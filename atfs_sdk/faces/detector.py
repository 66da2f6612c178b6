"""Face detection with YuNet, at every scale and orientation."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from atfs_sdk import process
from atfs_sdk.errors import ConfigurationError, ImageTooLarge
from atfs_sdk.faces.session import open_session
from atfs_sdk.geometry.alignment import Face, estimate_alignment, warp_image

MIN_FACE_SIZE = 20  # the longer side of a face's box, in pixels
MAX_FACES = 64

_STRIDES = (8, 16, 32)
_OUTPUT_NAMES = [
    f"{head}_{stride}" for stride in _STRIDES for head in ("cls", "obj", "bbox", "kps")
]
_CANDIDATE_SCORE, _MIN_SCORE = 0.4, 0.6  # Face tools default to 0.5 to 0.9.
_MIN_SIDEWAYS_SCORE, _SIDEWAYS_ANGLE = 0.8, math.radians(60)  # Most false faces are rotated.
_MAX_CANDIDATES = 16 * MAX_FACES
_PYRAMID_FACTOR = 3
_COARSEST_SIDE = 384  # YuNet finds a face that fills an image of this size.
_MAX_ROTATED_PIXELS = 700 * 700  # Larger pyramid levels are searched upright only.
_MAX_TILE_SIDE, _TILE_OVERLAP = 1280, 128
_REFINEMENT_SIDE, _REFINEMENT_FACE_SIZE, _MAX_REFINEMENTS = 160, 88, 3
_UPRIGHT_TOLERANCE = math.radians(12)


class FaceDetector:
    """A YuNet model with a dynamic or a fixed input shape. Threads can share it."""

    def __init__(self, path: Path) -> None:
        self._session = open_session(path)
        if not {output.name for output in self._session.get_outputs()} >= set(_OUTPUT_NAMES):
            raise ConfigurationError(
                f"detector={str(path)!r} is not a YuNet model of 2023 or later: it needs the "
                f"outputs {', '.join(_OUTPUT_NAMES)}."
            )
        model_input = self._session.get_inputs()[0]
        height, width = model_input.shape[2:]
        self._input_name = model_input.name
        self._fixed_size = (width, height) if isinstance(height, int) else None

    def detect_faces(self, image: Image.Image) -> list[Face]:
        """Every face of at least `MIN_FACE_SIZE` pixels in an L or RGB image, largest first."""
        faces: list[Face] = []
        candidate_count = 0
        for factor, level in _build_pyramid(image):
            candidates = remove_duplicates(self._search_orientations(level))
            for candidate in candidates:
                scaled = candidate.transform(np.eye(2, 3) * factor)
                if scaled.size < 0.8 * MIN_FACE_SIZE or any(map(scaled.coincides_with, faces)):
                    continue
                if (candidate_count := candidate_count + 1) > _MAX_CANDIDATES:
                    raise ImageTooLarge(f"The image has over {_MAX_CANDIDATES} face candidates.")
                face = self._refine_face(level, candidate).transform(np.eye(2, 3) * factor)
                is_sideways = abs(np.angle(_get_rotation(face))) > _SIDEWAYS_ANGLE
                min_score = _MIN_SIDEWAYS_SCORE if is_sideways else _MIN_SCORE
                if face.score >= min_score and face.size >= MIN_FACE_SIZE:
                    faces.append(face)
        return sorted(remove_duplicates(faces), key=lambda face: -face.size)

    def _search_orientations(self, image: Image.Image) -> Iterator[Face]:
        yield from self._search_tiles(image)
        width, height = image.size
        rotations = {
            Image.Transpose.ROTATE_90: [[0, -1, width], [1, 0, 0]],
            Image.Transpose.ROTATE_180: [[-1, 0, width], [0, -1, height]],
            Image.Transpose.ROTATE_270: [[0, 1, 0], [-1, 0, height]],
        }
        for method, inverse in rotations.items() if width * height <= _MAX_ROTATED_PIXELS else ():
            for face in self._search_tiles(image.transpose(method)):
                yield face.transform(np.array(inverse))

    def _search_tiles(self, image: Image.Image) -> Iterator[Face]:
        tile_size = self._fixed_size or (_MAX_TILE_SIDE, _MAX_TILE_SIDE)
        columns, rows = map(_split_axis, image.size, tile_size)
        for (left, right), (top, bottom) in itertools.product(columns, rows):
            for face in self._run_model(image.crop((left, top, right, bottom))):
                yield face.transform(np.array([[1, 0, left], [0, 1, top]]))

    def _refine_face(self, image: Image.Image, face: Face) -> Face:
        """Detect `face` again, upright and at a standard size, where landmarks are most accurate.

        The score is the highest of all detections: a tool may see any of them.
        """
        best_score = face.score
        for _ in range(_MAX_REFINEMENTS):
            rotation = _get_rotation(face)
            axis = rotation * face.size / _REFINEMENT_FACE_SIZE
            linear = np.array([[axis.real, -axis.imag], [axis.imag, axis.real]])
            matrix = np.column_stack([linear, face.center - linear.sum(1) * _REFINEMENT_SIDE / 2])
            candidates = self._run_model(warp_image(image, matrix, _REFINEMENT_SIDE))
            matches = filter(face.coincides_with, (match.transform(matrix) for match in candidates))
            if (match := next(matches, None)) is None:
                break
            face, best_score = match, max(best_score, match.score)
            if abs(np.angle(_get_rotation(face) / rotation)) < _UPRIGHT_TOLERANCE:
                break
        return Face(face.landmarks, face.center, face.size, best_score)

    def _run_model(self, image: Image.Image) -> list[Face]:
        """YuNet reads BGR levels, padded with zeros to a multiple of its largest stride."""
        width, height = self._fixed_size or (-(-side // 32) * 32 for side in image.size)
        pixels = np.zeros((1, 3, height, width), np.float32)
        pixels[0, :, : image.height, : image.width] = np.atleast_3d(np.asarray(image)).transpose(
            2, 0, 1
        )[::-1]
        outputs = self._session.run(_OUTPUT_NAMES, {self._input_name: pixels})
        faces = []
        for stride, heads in zip(_STRIDES, itertools.batched(outputs, 4), strict=True):
            classes, objectness, boxes, keypoints = (head[0] for head in heads)
            scores = np.sqrt(classes.clip(0, 1) * objectness.clip(0, 1)).ravel()
            for index in np.flatnonzero(scores >= _CANDIDATE_SCORE):
                cell = np.array(divmod(index, width // stride)[::-1])
                landmarks = (keypoints[index].reshape(5, 2) + cell) * stride + 0.5
                center = (boxes[index, :2] + cell) * stride + 0.5
                size = float(np.exp(boxes[index, 2:].max()) * stride)
                faces.append(Face(landmarks, center, size, float(scores[index])))
        return remove_duplicates(faces)


def load_detector(path: Path) -> FaceDetector:
    """The detector in `path`, loaded once in each process."""
    return process.get_or_load(("face detector", path), lambda: FaceDetector(path))


def remove_duplicates(faces: Iterable[Face]) -> list[Face]:
    """Non-maximum suppression: the best detection of each face, highest score first."""
    unique: list[Face] = []
    for face in sorted(faces, key=lambda face: -face.score):
        if not any(map(face.coincides_with, unique)):
            unique.append(face)
    return unique


def _get_rotation(face: Face) -> complex:
    """The face's roll angle, as a complex number of modulus 1."""
    axis = complex(*estimate_alignment(face.landmarks)[:, 0])
    return axis / abs(axis)


def _build_pyramid(image: Image.Image) -> list[tuple[int, Image.Image]]:
    """Pairs of a reduction factor and the reduced image, coarsest first."""
    levels = [(1, image)]
    while max(image.size) > _COARSEST_SIDE and min(image.size) >= _PYRAMID_FACTOR * MIN_FACE_SIZE:
        image = image.reduce(_PYRAMID_FACTOR)
        levels.append((levels[-1][0] * _PYRAMID_FACTOR, image))
    return levels[::-1]


def _split_axis(length: int, tile_length: int) -> list[tuple[int, int]]:
    """Equal ranges of at most `tile_length` that cover `length`, overlapping by `_TILE_OVERLAP`."""
    overlap = min(_TILE_OVERLAP, tile_length // 2)
    count = max(math.ceil((length - overlap) / (tile_length - overlap)), 1)
    stride = math.ceil((length - overlap) / count)
    return [(i * stride, min((i + 1) * stride + overlap, length)) for i in range(count)]
