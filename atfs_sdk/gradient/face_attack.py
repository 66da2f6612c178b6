"""PGD on one face's patch, at the lowest visibility that reaches the target similarity."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from atfs_sdk import process
from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors.face import FaceEmbedder
from atfs_sdk.faces.patch import FacePatch
from atfs_sdk.faces.recognizer import FaceRecognizer
from atfs_sdk.geometry.texture_mask import DEFAULT_EPSILON_LEVELS
from atfs_sdk.gradient.backends import load_backend
from atfs_sdk.gradient.device import resolve_device
from atfs_sdk.gradient.face_objective import FaceObjective
from atfs_sdk.gradient.jpeg import apply_jpeg_to_perturbation
from atfs_sdk.gradient.losses import FeatureLoss
from atfs_sdk.gradient.perceptual import compute_threshold, project
from atfs_sdk.gradient.pgd import Constraints, run_pgd
from atfs_sdk.presets import Schedule
from atfs_sdk.settings import Settings

_SCHEDULE = Schedule(first=1.0, last=0.15, momentum=0.4)
_FEEDBACK_GAIN = 0.3  # the change of log visibility in one step, for each unit of cosine error
_CURVE_EXPONENT = 4  # At a fixed visibility, the similarity falls about as (1 - progress) ** this.
_PERCEPTUAL_SCALE = 1.3  # the template's pixels that a viewer sees as one
_MIN_CONVERSION_COSINE = 0.99


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One run of PGD on a face.

    Attributes:
        min_margin, max_margin: The visibility rises to get a face `min_margin` under
            each embedder's `max_similarity`, and falls once the face is `max_margin` under it.
        min_visibility, start_visibility, max_visibility: For `compute_threshold`.
    """

    min_margin: float
    max_margin: float
    min_visibility: float
    start_visibility: float
    max_visibility: float


# Each attempt after the first is for a face that is still recognizable in the decoded output.
ATTEMPTS = (
    Attempt(
        min_margin=0.17,
        max_margin=0.24,
        min_visibility=1.8,
        start_visibility=3.5,
        max_visibility=12,
    ),
    Attempt(
        min_margin=0.35, max_margin=0.5, min_visibility=5, start_visibility=8, max_visibility=40
    ),
    Attempt(
        min_margin=1, max_margin=1, min_visibility=200, start_visibility=200, max_visibility=200
    ),
)


class FaceAttack:
    """The embedders of one set of settings, ready for steps. Threads can share it.

    Attributes:
        backends: What each embedder's gradient runs on.
        fingerprint_fields: Everything about the embedders that shapes the result.
    """

    @torch.inference_mode(False)  # Weights loaded in the caller's inference mode give no gradient.
    def __init__(
        self,
        settings: Settings,
        recognizer: FaceRecognizer,
        weights: Sequence[float],
        steps: int,
        device: str,
    ) -> None:
        self._settings, self._steps, self._device = settings, steps, resolve_device(device)
        self._lock = process.get_or_load("pgd lock", threading.RLock)
        self.backends = [
            load_backend(embedder, settings.backend, settings.precision, self._device)
            for embedder in recognizer.embedders
        ]
        self._embedders = list(zip(recognizer.embedders, self.backends, weights, strict=True))
        self._losses = [
            (FeatureLoss(embedder, backend, "repel", self._device), weight)
            for embedder, backend, weight in self._embedders
        ]
        for embedder, backend, _ in self._embedders:
            self._check_conversion(recognizer, embedder, backend.extract_features)
        self.fingerprint_fields = {
            "embedders": [
                (backend.digest, embedder.max_similarity, weight)
                for embedder, backend, weight in self._embedders
            ],
            "detectors": recognizer.detector_digests,
        }

    @torch.inference_mode(False)
    @torch.no_grad()
    def optimize_patch(
        self,
        patch: FacePatch,
        current: np.ndarray,
        attempt: Attempt,
        seed: int,
        on_step: Callable[[int, int], None] | None,
    ) -> np.ndarray:
        """A perturbation for `patch.blend_perturbation`, starting from the `current` one."""
        settings, epsilon = self._settings, self._settings.levels / 255
        image, start, opacity, taper, focus = (
            torch.tensor(array, device=self._device)
            for array in (patch.pixels, current, patch.opacity, patch.taper, patch.focus)
        )
        channels = slice(1 if patch.is_grayscale else 3)
        constraints = Constraints(
            epsilon,
            (-image[:, channels]).clamp(min=-epsilon),
            (1 - image[:, channels]).clamp(max=epsilon),
        )
        surround, visibility = (1 - opacity) * start, attempt.start_visibility
        scale = _PERCEPTUAL_SCALE * patch.scale
        unit_threshold = focus * compute_threshold(image, epsilon / DEFAULT_EPSILON_LEVELS, scale)

        def constrain(delta: Tensor) -> Tensor:
            """The gradient passes through this, and so favors what the eye notices least."""
            return taper * (
                project(delta, unit_threshold * visibility, scale) if settings.masking else delta
            )

        def simulate_output(delta: Tensor) -> Tensor:
            blended = surround + opacity * constrain(delta)
            if settings.survive_jpeg:
                return apply_jpeg_to_perturbation(image, blended, settings.survive_jpeg)
            return blended

        def update_visibility(step: int, steps: int) -> None:
            """Follow a curve of similarities that ends at the target."""
            nonlocal visibility
            excess = max(
                float(objective.similarity) - embedder.max_similarity
                for objective, (embedder, _, _) in zip(objectives, self._embedders, strict=True)
            )
            margin = (1 - step / steps) ** _CURVE_EXPONENT - excess
            error = min(max(margin, attempt.min_margin), attempt.max_margin) - margin
            visibility *= math.exp(_FEEDBACK_GAIN * error)
            visibility = min(max(visibility, attempt.min_visibility), attempt.max_visibility)
            if on_step is not None:
                on_step(step, steps)

        with self._lock:  # One face at a time: torch uses every core.
            objectives = [
                FaceObjective(loss, weight, image, [patch.landmarks], seed + index)
                for index, (loss, weight) in enumerate(self._losses)
            ]
            delta, _ = run_pgd(
                objectives,
                start[:, channels],
                constraints,
                _SCHEDULE,
                self._steps,
                distort=simulate_output,
                on_step=update_visibility,
            )
            return (constrain(delta) / epsilon).cpu().numpy()

    def _check_conversion(
        self, recognizer: FaceRecognizer, embedder: FaceEmbedder, embed: Callable[[Tensor], Tensor]
    ) -> None:
        """Steps on a wrongly converted graph would protect nothing."""
        levels = np.random.default_rng(0).integers(256, size=(14, 14, 3), dtype=np.uint8)
        crop = Image.fromarray(levels).resize((embedder.side, embedder.side))
        pixels = torch.tensor(np.asarray(crop), device=self._device).permute(2, 0, 1)[None] / 255
        expected = recognizer.embed_crop(embedder, crop)
        if not (cosine := embed(pixels)[0].cpu().numpy() @ expected) >= _MIN_CONVERSION_COSINE:
            raise ConfigurationError(
                f"The torch conversion of {embedder.source} differs from ONNX Runtime's output: "
                f"their cosine is {cosine:.3f}, under {_MIN_CONVERSION_COSINE}."
            )
