"""Face recognition as a face tool runs it: the embedder's own file, on ONNX Runtime."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from atfs_sdk import process
from atfs_sdk.errors import ImageTooLarge, ProtectionFailed
from atfs_sdk.extractors.base import hash_files
from atfs_sdk.extractors.face import FaceEmbedder, resolve_model_path
from atfs_sdk.faces.detector import MAX_FACES, load_detector, remove_duplicates
from atfs_sdk.faces.session import open_session
from atfs_sdk.geometry.alignment import Face, align_face, displace_landmarks

# A face that only the output shows must be this certain, or borderline detections would flicker.
_MIN_NEW_FACE_SCORE = 0.75


class FaceRecognizer:
    """Detects and compares faces with several embedders. It keeps no embedding between calls."""

    def __init__(self, embedders: Sequence[FaceEmbedder]) -> None:
        self.embedders = tuple(embedders)
        paths = dict.fromkeys(resolve_model_path(embedder.detector) for embedder in embedders)
        self._detectors = [load_detector(path) for path in paths]
        self.detector_digests = [hash_files(path) for path in paths]
        self._sessions = {
            embedder: process.get_or_load(
                ("face embedder", embedder.source),
                lambda source=embedder.source: open_session(resolve_model_path(source)),  # type: ignore[misc]
            )
            for embedder in embedders
        }

    def detect_faces(self, image: Image.Image) -> list[Face]:
        """The faces that any of the embedders' detectors finds, largest first."""
        detections = (face for detector in self._detectors for face in detector.detect_faces(image))
        faces = sorted(remove_duplicates(detections), key=lambda face: -face.size)
        if len(faces) > MAX_FACES:
            raise ImageTooLarge(f"The image has {len(faces)} faces, over the limit of {MAX_FACES}.")
        return faces

    def embed_crop(self, embedder: FaceEmbedder, crop: Image.Image) -> np.ndarray:
        """The unit embedding of an aligned RGB square."""
        session, (black, white) = self._sessions[embedder], embedder.input_range
        model_input = session.get_inputs()[0]
        width = model_input.shape[3]
        levels = np.asarray(crop, np.float32)[:, (crop.width - width) // 2 :][:, :width]
        pixels = levels.transpose(2, 0, 1)[None] * ((white - black) / 255) + black
        embedding = session.run(None, {model_input.name: pixels})[0].ravel()
        if not 0 < (length := np.linalg.norm(embedding)) < np.inf:
            raise ProtectionFailed(f"The embedding from {embedder.name!r} is zero or not finite.")
        return np.asarray(embedding / length)

    def compare_face(
        self,
        original: Image.Image,
        face: Face,
        output: Image.Image,
        detections: Sequence[Face] = (),
    ) -> np.ndarray:
        """For each embedder, the cosine between `face` in `original` and in `output`.

        It is the highest over the alignments of `face` and of its matches among `detections`.
        """
        alignments = [face, *filter(face.coincides_with, detections)]
        similarities = []
        for embedder in self.embedders:
            before = self.embed_crop(embedder, align_face(original, face, embedder.side))
            crops = (align_face(output, alignment, embedder.side) for alignment in alignments)
            similarities.append(max(before @ self.embed_crop(embedder, crop) for crop in crops))
        return np.array(similarities, float)

    def compare_images(
        self, original: Image.Image, faces: Sequence[Face], output: Image.Image
    ) -> dict[Face, np.ndarray]:
        """Detect again on `output`, and `compare_face` for `faces` and for each new face.

        Each is also compared under displaced alignments, because another tool's landmarks differ.
        """
        detections = self.detect_faces(output)
        new_faces = [
            face
            for face in detections
            if face.score >= _MIN_NEW_FACE_SCORE and not any(map(face.coincides_with, faces))
        ]
        return {
            face: self.compare_face(
                original, face, output, [*detections, *displace_landmarks(face)]
            )
            for face in (*faces, *new_faces)
        }

    def is_recognizable(self, similarities: np.ndarray) -> bool:
        """Whether any of `compare_face`'s cosines exceeds its embedder's `max_similarity`."""
        limits = [embedder.max_similarity for embedder in self.embedders]
        return not (similarities <= limits).all()
