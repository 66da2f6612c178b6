"""One model's response to a protected photo, beside its response to noise of the same RMS."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image

from atfs_sdk.evaluate.distortions import add_noise, distort
from atfs_sdk.evaluate.metrics import (
    Similarity,
    compute_psnr,
    compute_rms,
    measure_similarity,
    to_tensor,
)
from atfs_sdk.evaluate.round_trip import run_editor
from atfs_sdk.extractors import Extractor
from atfs_sdk.gradient.backends import load_backend
from atfs_sdk.gradient.device import resolve_device

MIN_MARGIN_DB = 3.0
MIN_RMS_LEVELS = 1.0  # levels; below this, both round trips differ by little but rounding


@dataclass(frozen=True)
class Comparison:
    """One model's round trips of the photo and of noise, each against that of the original.

    `change` is the RMS, in levels, by which the model's input differs. The noise has the same RMS.
    The field names are keys of `atfs verify --json`.
    """

    model: str
    after: str
    change: float
    protected: Similarity
    noise: Similarity

    @property
    def margin(self) -> float:
        return self.noise.psnr - self.protected.psnr

    @property
    def passed(self) -> bool:
        # The model does not amplify a blur or a change of tone.
        amplification_db = compute_psnr(self.change) - self.protected.psnr
        return (
            self.change >= MIN_RMS_LEVELS
            and min(self.margin, amplification_db) >= MIN_MARGIN_DB
            and self.protected.ms_ssim < self.noise.ms_ssim
        )

    def as_dict(self) -> dict[str, Any]:
        scores = {"protected": self.protected._asdict(), "noise": self.noise._asdict()}
        return vars(self) | scores | {"margin": self.margin, "passed": self.passed}


class RoundTripTrial:
    """One model on an original and its copy, both already at the model's input size."""

    def __init__(
        self, model: Extractor, original: Image.Image, copy: Image.Image, device: str | None
    ) -> None:
        self._model, self._device = model, device
        self._rms = compute_rms(original, copy)
        self._noisy = add_noise(original, self._rms)
        self._reference_output = run_editor(original, model, device)

    def compare(
        self, after: str, image: Image.Image, distortion: str = "direct"
    ) -> tuple[Comparison, dict[str, Image.Image]]:
        """Score `image`, a version of the copy, against the noise after `distortion`.

        Also returns the labeled images for the contact sheet.
        """
        name = self._model.name
        protected_output = run_editor(image, self._model, self._device)
        noise_output = run_editor(distort(self._noisy, distortion), self._model, self._device)
        scores = (
            measure_similarity(self._reference_output, protected_output),
            measure_similarity(self._reference_output, noise_output),
        )
        outputs = {
            "original": self._reference_output,
            "noise": noise_output,
            "protected": protected_output,
        }
        images = {f"{name} of {label}": output for label, output in outputs.items()}
        return Comparison(name, after, self._rms, *scores), {"protected photo": image} | images


def compute_feature_margin(
    model: Extractor, original: Image.Image, copy: Image.Image, device: str | None
) -> float:
    """Return the dB by which the features of `model` move further for `copy` than for noise."""
    torch_device = resolve_device(device)
    backend = load_backend(model, "torch", "float32", torch_device)
    reference_features, *perturbed_features = (
        backend.extract_features(to_tensor(image).to(torch_device))
        for image in (original, copy, add_noise(original, compute_rms(original, copy)))
    )
    protected, noise = (
        max(float(torch.dist(reference_features, features)), 1e-9)
        for features in perturbed_features
    )
    return 20 * math.log10(protected / noise)
