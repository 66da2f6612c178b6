"""Refining the generator's perturbation with PGD on the extractors."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from PIL import Image

from atfs_sdk import process
from atfs_sdk.extractors import FaceEmbedder, Vision
from atfs_sdk.faces.recognizer import FaceRecognizer
from atfs_sdk.geometry.shapes import Box, get_shape
from atfs_sdk.geometry.texture_mask import compute_peak_limit, compute_viewing_scale
from atfs_sdk.geometry.working_image import WorkingImage
from atfs_sdk.gradient.backends import load_backend
from atfs_sdk.gradient.device import resolve_device
from atfs_sdk.gradient.face_boxes import FaceFinder
from atfs_sdk.gradient.face_objective import FaceObjective
from atfs_sdk.gradient.jpeg import apply_jpeg_to_perturbation
from atfs_sdk.gradient.losses import FeatureLoss
from atfs_sdk.gradient.masking import compute_pgd_threshold
from atfs_sdk.gradient.objectives import EditorObjective, VisionObjective
from atfs_sdk.gradient.pgd import Constraints, Objective, run_pgd
from atfs_sdk.gradient.transforms import TransformSampler
from atfs_sdk.one_pass.runner import GeneratorOutput
from atfs_sdk.presets import Preset
from atfs_sdk.settings import Settings, WeightedExtractors

NO_FACE = "No face was found, so the face extractors were given the whole image."


class PgdAttack:
    """The extractors of one set of settings, loaded for PGD on whole images.

    Attributes:
        backends: Each extractor's back end.
        stops_early: Whether it takes fewer steps once every loss has reached a plateau.
        fingerprint_fields: Everything about the extractors that affects the result.
    """

    @torch.inference_mode(False)  # Weights loaded in the caller's inference mode give no gradient.
    def __init__(
        self,
        settings: Settings,
        preset: Preset,
        steps: int,
        extractors: WeightedExtractors,
        target: str | Image.Image | None,
        device: str,
    ) -> None:
        self._settings, self._preset, self._steps = settings, preset, steps
        self.stops_early = settings.steps is None and not preset.algorithm_1
        self._device = resolve_device(device)
        self._lock = process.get_or_load("pgd lock", threading.RLock)
        embedders = [model for model, _ in extractors if isinstance(model, FaceEmbedder)]
        self._recognizer = FaceRecognizer(embedders) if embedders else None
        needs_boxes = any(model.face and model not in embedders for model, _ in extractors)
        self._face_finder = FaceFinder(self._recognizer) if needs_boxes else None
        self._losses, self.backends, self.fingerprint_fields = [], [], []
        for extractor, weight in extractors:
            backend = load_backend(extractor, settings.backend, settings.precision, self._device)
            loss_type = settings.get_loss_type(extractor)
            loss = FeatureLoss(extractor, backend, loss_type, self._device, target)
            self._losses.append((loss, weight))
            self.backends.append(backend)
            fields = extractor.get_framing_fields()
            if extractor.face and self._face_finder:
                fields |= self._face_finder.fingerprint_fields
            fields |= {"weights": backend.digest, "aim": loss_type, "weight": weight}
            self.fingerprint_fields.append(fields)

    @torch.inference_mode(False)
    @torch.no_grad()
    def optimize_perturbation(
        self,
        image: Image.Image,
        working_image: WorkingImage,
        initial: GeneratorOutput,
        seed: int,
        on_step: Callable[[int, int], None] | None,
    ) -> tuple[np.ndarray, list[str]]:
        """Return a perturbation of `working_image` in units of epsilon, and the report's notes."""
        face_boxes = self._face_finder.find_boxes(image) if self._face_finder else []
        quality = self._settings.survive_jpeg
        with self._lock:  # One photo at a time: torch uses every core, and memory is bounded.
            sampler = TransformSampler.from_working_image(working_image, self._device)
            constraints = self._build_constraints(working_image, sampler.image)
            start = torch.tensor(initial.perturbation).to(self._device) * constraints.epsilon
            apply_jpeg = partial(apply_jpeg_to_perturbation, sampler.image, quality=quality or 0)
            delta, step_count = run_pgd(
                self._build_objectives(image, sampler, face_boxes, initial, seed),
                start.expand_as(sampler.image)[:, : constraints.lower.shape[1]],
                constraints,
                self._preset.schedule,
                self._steps,
                stops_early=self.stops_early,
                seed=seed,
                distort=apply_jpeg if quality else None,
                on_step=on_step,
            )
            perturbation = (delta / constraints.epsilon).cpu().numpy()
        notes = [NO_FACE] if self._face_finder and not face_boxes else []
        if step_count < self._steps:
            notes.append(
                f"The loss reached a plateau, so {step_count} steps of {self._steps} were taken."
            )
        return perturbation, notes

    def _build_objectives(
        self,
        image: Image.Image,
        sampler: TransformSampler,
        face_boxes: list[Box],
        initial: GeneratorOutput,
        seed: int,
    ) -> list[Objective]:
        """Build one for each extractor. A face embedder has none if `image` has no face."""
        faces = self._recognizer.detect_faces(image) if self._recognizer else []
        zoom = np.divide(get_shape(sampler.image), sampler.source_shape)[::-1]
        landmarks = [face.landmarks * zoom for face in faces]
        objectives: list[Objective] = []
        for loss, weight in self._losses:
            extractor = loss.extractor
            if isinstance(extractor, Vision) and not extractor.face and loss.target is None:
                objectives.append(VisionObjective(loss, weight, sampler, seed))
            elif not isinstance(extractor, FaceEmbedder):
                objectives.append(
                    EditorObjective(loss, weight, sampler, face_boxes, initial.target_images)
                )
            elif faces:
                objectives.append(FaceObjective(loss, weight, sampler.image, landmarks, seed))
        return objectives

    def _build_constraints(self, working_image: WorkingImage, image: torch.Tensor) -> Constraints:
        epsilon = self._settings.levels / 255
        channels = image[:, : 1 if working_image.is_grayscale else 3]
        texture_mask = torch.tensor(working_image.texture_mask).to(self._device)
        peak = epsilon * compute_peak_limit(texture_mask).expand_as(channels)
        if self._preset.algorithm_1:
            return Constraints(epsilon, -peak, peak)
        constraints = Constraints(epsilon, -peak.minimum(channels), peak.minimum(1 - channels))
        if not self._settings.masking:
            return constraints
        scale = compute_viewing_scale(working_image.working_shape)
        threshold = compute_pgd_threshold(image, texture_mask, scale, working_image.threshold_gain)
        if any(isinstance(loss.extractor, Vision) for loss, _ in self._losses):
            threshold = threshold * self._preset.vision_threshold_gain
        return replace(constraints, threshold=threshold, scale=scale)
