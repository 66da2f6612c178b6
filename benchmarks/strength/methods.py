"""Every way of protecting a photo that the tables compare, at one epsilon."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from atfs_sdk import Protector
from atfs_sdk.evaluate.distortions import add_noise
from benchmarks.common import encode_image
from benchmarks.strength import baselines
from benchmarks.strength.photos import decode_image

_GRAIN_NETWORK = Path(__file__).parents[2] / "tests/stored/training/format-2.safetensors"
_SETTINGS = {
    "unconstrained grain": {"preset": "fast", "network": _GRAIN_NETWORK},
    "`fast`": {"preset": "fast"},
    "`fast`, unmasked": {"preset": "fast", "masking": False},
    "`fast`, `survive_jpeg=75`": {"preset": "fast", "survive_jpeg": 75},
    "`fast`, `survive_jpeg=75`, unmasked": {"preset": "fast", "survive_jpeg": 75, "masking": False},
    "`stripes`": {"preset": "fast", "target": "stripes"},
    "`stripes`, `survive_jpeg=75`, unmasked": {
        "preset": "fast",
        "target": "stripes",
        "survive_jpeg": 75,
        "masking": False,
    },
    "`strong`": {"preset": "strong"},
    "`strong`, unmasked": {"preset": "strong", "masking": False},
    "`paper`": {"preset": "paper"},
}
_SEPARATE_TARGETS = ("stripes", "moire", "busy")


@dataclass(frozen=True)
class Method:
    """`against` holds the roles of the models that its steps work on, such as "sd" and "gan"."""

    name: str
    against: tuple[str, ...] = ()
    steps: int | None = None
    levels: int = 6

    def prepare(self, models):
        """A function from an upload's bytes to those that are served, with its models loaded."""
        if self.name in _SETTINGS:
            protector = Protector(
                **_SETTINGS[self.name],
                epsilon=self.levels / 255,
                extractors=[model.extractor for model in models] or None,
                steps=self.steps,
            )
            protector.warm_up()
            return protector.protect
        protect = self._create_baseline(models)
        return lambda upload: encode_image(protect(decode_image(upload)), "PNG")

    def _create_baseline(self, models):
        if self.name == "noise":
            return partial(add_noise, rms=self.levels)
        if self.name == "half noise":
            return partial(add_noise, rms=self.levels / 2)
        if self.name == "PhotoGuard":
            return partial(baselines.run_photoguard, steps=self.steps, levels=self.levels)
        if self.name.startswith("Anti-Forgery"):
            levels = None if "published" in self.name else self.levels
            outputs = models[0].outputs
            return partial(
                baselines.run_anti_forgery, outputs=outputs, steps=self.steps, levels=levels
            )
        losses, combine = _SIGN_DESCENT_METHODS[self.name]
        # Feature losses start and step as Algorithm 1 does, and the others as Mist does.
        is_native = losses is create_native_losses
        step_sizes = [self.levels / (6 if is_native else 10)] * self.steps

        def protect(photo):
            torch.manual_seed(0)  # Mist draws its latents at random.
            clean = baselines.to_device_tensor(photo)
            return baselines.run_sign_descent(
                clean, losses(models, clean), self.levels, step_sizes, combine, is_native
            )

        return protect


def create_native_losses(models, clean):
    """Mist's for a diffusion model, and the error of the output for the others."""
    return [
        baselines.create_output_loss(model.outputs, clean)
        if model.outputs
        else baselines.create_feature_loss(baselines.SAMPLED_SD, clean, "stripes")
        for model in models
    ]


def create_shared_target_losses(models, clean):
    return [baselines.create_feature_loss(model.extractor, clean, "stripes") for model in models]


def create_separate_target_losses(models, clean):
    pairs = zip(models, _SEPARATE_TARGETS, strict=False)
    return [
        baselines.create_feature_loss(model.extractor, clean, target) for model, target in pairs
    ]


_SIGN_DESCENT_METHODS = {
    "Mist (textural)": (create_native_losses, sum),
    "PGD": (create_native_losses, sum),
    "naive joint": (create_native_losses, sum),
    "PCGrad": (create_native_losses, baselines.combine_pcgrad),
    "own losses, normalised": (create_native_losses, baselines.sum_normalized),
    "shared target, raw": (create_shared_target_losses, sum),
    "separate targets, normalised": (create_separate_target_losses, baselines.sum_normalized),
}
