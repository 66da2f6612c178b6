"""Protecting each face of a photo, and verifying it on the output as decoded."""

import itertools
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from atfs_sdk.engine.verification import Verification
from atfs_sdk.errors import BadImage, ImageTooLarge
from atfs_sdk.extractors.face import FaceEmbedder
from atfs_sdk.faces.patch import FacePatch
from atfs_sdk.faces.recognizer import FaceRecognizer
from atfs_sdk.geometry.alignment import Face
from atfs_sdk.geometry.arrays import resize_array
from atfs_sdk.gradient.face_attack import ATTEMPTS, Attempt, FaceAttack
from atfs_sdk.hooks import trace_stage
from atfs_sdk.photos.alpha import fill_hidden_pixels
from atfs_sdk.photos.photo import Photo
from atfs_sdk.photos.time_budget import charge_time
from atfs_sdk.settings import Settings

MAX_ATTEMPTS_PER_OUTPUT = 128  # over all faces and frames
NO_FACE = "No face was found, so no identity was protected."

# A small face's perturbation is as fine as its pixels, which a lossy codec's usual quality erases.
_SMALL_FACE_SIZE, _SMALL_FACE_QUALITY = 96, 98
_REUSE_MARGIN = 0.12  # A face that is already this far under `max_similarity` needs no steps.


@dataclass
class _FrameState:
    """`perturbations` has each face's latest perturbation, which the next frame may reuse."""

    original: Image.Image
    protected: Image.Image
    faces: list[Face]
    perturbations: dict[Face, np.ndarray] = field(default_factory=dict)


@dataclass
class _Job:
    seed: int
    on_step: Callable[[int, int], None] | None
    attempt_count: int = 0


class IdentityProtector:
    """The face models for one set of settings, in one process. Threads can share it."""

    def __init__(
        self,
        settings: Settings,
        embedders: Sequence[tuple[FaceEmbedder, float]],
        steps: int,
        device: str,
    ) -> None:
        self._levels = settings.levels
        self._side = max(embedder.side for embedder, _ in embedders)
        self.recognizer = FaceRecognizer([embedder for embedder, _ in embedders])
        weights = [weight for _, weight in embedders]
        self.attack = FaceAttack(settings, self.recognizer, weights, steps, device)

    def protect_faces[T](
        self,
        original: Photo,
        protected: Photo,
        encode: Callable[[Photo, int | None], T],
        decode: Callable[[T], Photo],
        seed: int,
        on_step: Callable[[int, int], None] | None,
    ) -> Verification[T]:
        """Optimize each face of `protected`, and `encode` it, until no face is recognizable.

        `encode` also gets the codec quality that the faces need, or None for the usual one.
        Raises `BadImage` if one still is after all `ATTEMPTS`.
        """
        job, states = _Job(seed, on_step), []
        for before, after in zip(original.frames, protected.frames, strict=True):
            image = fill_hidden_pixels(before).image
            states.append(
                _FrameState(image, after.image.copy(), self.recognizer.detect_faces(image))
            )
        for previous, state in zip([None, *states], states, strict=False):
            for face in state.faces:
                if not self._reuse_perturbation(state, face, previous):
                    self._optimize_face(state, face, ATTEMPTS[0], job)

        retries, quality = iter(ATTEMPTS[1:]), None
        notes: tuple[str, ...] = ()
        while True:
            frames = [
                fill_hidden_pixels(replace(frame, image=state.protected))
                for frame, state in zip(protected.frames, states, strict=True)
            ]
            output = encode(replace(protected, frames=frames), quality)
            failures, similarity = self._verify_frames(
                states, _match_frames(original, decode(output))
            )
            face_count = sum(len(state.faces) for state in states)
            if not failures:
                return Verification(
                    output, face_count, similarity, notes if face_count else (NO_FACE,)
                )
            if (attempt := next(retries, None)) is None:
                raise BadImage(
                    f"{len(failures)} of {face_count} faces stayed recognizable after "
                    f"{len(ATTEMPTS)} attempts: identity_similarity={similarity:.2f} exceeds "
                    f"max_similarity. The smallest is {min(face.size for _, face in failures):.0f} "
                    "pixels high. Increase the output's size or quality, or epsilon."
                )
            notes = notes or (
                f"{len(failures)} of {face_count} faces needed a more visible perturbation.",
            )
            if any(face.size < _SMALL_FACE_SIZE for _, face in failures):
                quality = _SMALL_FACE_QUALITY
            for state, face in failures:
                self._optimize_face(state, face, attempt, job)

    def _reuse_perturbation(
        self, state: _FrameState, face: Face, previous: _FrameState | None
    ) -> bool:
        """Whether the previous frame's perturbation, or the current one, protects `face`."""
        reusable = previous.perturbations if previous else {}
        if (match := next(filter(face.coincides_with, reusable), None)) is not None:
            patch = FacePatch(state.original, face, self._side)
            state.perturbations[face] = reusable[match]
            perturbation = resize_array(reusable[match], (patch.side, patch.side))
            patch.blend_perturbation(state.protected, perturbation, self._levels)
        similarities = self.recognizer.compare_face(state.original, face, state.protected)
        return not self.recognizer.is_recognizable(similarities + _REUSE_MARGIN)

    @trace_stage("faces")
    @charge_time()
    def _optimize_face(self, state: _FrameState, face: Face, attempt: Attempt, job: _Job) -> None:
        job.attempt_count += 1
        if job.attempt_count > MAX_ATTEMPTS_PER_OUTPUT:
            raise ImageTooLarge(
                f"The faces need more than {MAX_ATTEMPTS_PER_OUTPUT} optimization attempts. "
                "Send fewer faces or frames."
            )
        patch = FacePatch(state.original, face, self._side)
        current = patch.extract_perturbation(state.protected)
        seed = job.seed + job.attempt_count
        perturbation = self.attack.optimize_patch(patch, current, attempt, seed, job.on_step)
        patch.blend_perturbation(state.protected, perturbation, self._levels)
        state.perturbations[face] = perturbation

    def _verify_frames(
        self, states: Sequence[_FrameState], images: Sequence[Image.Image]
    ) -> tuple[list[tuple[_FrameState, Face]], float | None]:
        """The faces that are recognizable in `images`, and the highest similarity of any face.

        A face that only `images` show is added to its state.
        """
        failures, highest = [], []
        for state, image in zip(states, images, strict=True):
            results = self.recognizer.compare_images(state.original, state.faces, image)
            state.faces = list(results)
            for face, similarities in results.items():
                highest.append(float(similarities.max()))
                if self.recognizer.is_recognizable(similarities):
                    failures.append((state, face))
        return failures, max(highest, default=None)


def _match_frames(original: Photo, decoded: Photo) -> list[Image.Image]:
    """The decoded image for each frame of `original`. WebP joins frames that look alike."""
    if len(decoded.frames) == len(original.frames):
        return [frame.image for frame in decoded.frames]
    starts = itertools.accumulate((round(f.duration) for f in original.frames[:-1]), initial=0)
    ends = list(itertools.accumulate(frame.duration for frame in decoded.frames[:-1]))
    return [decoded.frames[bisect_right(ends, start)].image for start in starts]
