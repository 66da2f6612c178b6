"""Executing a plan on an image."""

import hashlib
import logging
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from atfs_sdk import process
from atfs_sdk.engine.method_ids import compute_generator_id, compute_method_id, identify_target
from atfs_sdk.engine.plan import make_plan
from atfs_sdk.errors import ProtectionFailed
from atfs_sdk.geometry.projection import apply_perturbation
from atfs_sdk.geometry.shapes import split_into_sections
from atfs_sdk.geometry.working_image import ResolutionPolicy, WorkingImage
from atfs_sdk.gradient.device import select_device
from atfs_sdk.one_pass.inference import generate_perturbation, get_resolution_policy
from atfs_sdk.one_pass.metadata import NetworkMetadata
from atfs_sdk.one_pass.runner import GeneratorOutput, Runner
from atfs_sdk.one_pass.runtime import OnnxRunner
from atfs_sdk.presets import STRONG
from atfs_sdk.report import Setup
from atfs_sdk.settings import Settings

logger = logging.getLogger("atfs_sdk")

TOO_SMALL = "The image is too small for any encoder to read."

# Increment this when the same weights and settings start to give other pixels.
_FINGERPRINT_VERSION = 5

OnStep = Callable[[int, int], None]


class Engine:
    """The loaded models for one set of settings, in one process. Threads can share it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._device, _, gpu_error = select_device(settings.device)
        if gpu_error:
            logger.warning("There is a GPU driver, but the CPU is used: %s.", gpu_error)
        self._plan = plan = make_plan(settings, on_gpu=self._device != "cpu")
        if not plan.steps and settings.backend == "onnx":
            self._device = "cpu"
        self._runner, self._network_digest = None, None
        if plan.network and plan.metadata:
            self._network_digest = hashlib.sha256(plan.network.read_bytes()).hexdigest()
            self._runner = self._load_runner(plan.network, plan.metadata)
        self._attack, self.identity = None, None
        if plan.embedders:
            from atfs_sdk.engine.identity import IdentityProtector

            self.identity = IdentityProtector(settings, plan.embedders, plan.steps, self._device)
        self.has_image_steps = plan.has_image_steps
        if plan.has_image_steps:
            from atfs_sdk.gradient.attack import PgdAttack

            self._attack = PgdAttack(
                settings, plan.preset, plan.steps, plan.extractors, plan.target, self._device
            )
        self._policy = self._choose_resolution_policy()
        self.setup = self._build_setup()

    def perturb(
        self, image: Image.Image, seed: int, on_step: OnStep | None = None
    ) -> tuple[Image.Image, list[str]]:
        """Return a protected copy of an L or RGB `image`, and notes for the report."""
        shape = (image.height, image.width)
        notes = [TOO_SMALL] if min(shape) < 8 else []
        sections = list(split_into_sections(shape, self._policy.get_working_shape(shape)))
        if len(sections) == 1:
            return self._perturb_section(image, seed, notes, on_step), notes
        protected = Image.new(image.mode, image.size)
        for index, section in enumerate(sections):
            protected_section = self._perturb_section(
                image.crop(section.corners), seed + index, notes, on_step
            )
            protected.paste(protected_section, section.corners)
        return protected, notes

    def get_local_scale(self, size: tuple[int, int]) -> float | None:
        """The generator's resolution relative to `size`, or None if a region cannot be redone.

        PGD steps and a pattern network's target depend on the whole image.
        """
        if self._attack or not self._plan.metadata or self._plan.metadata.architecture == "pattern":
            return None
        return min(self._policy.get_working_shape((size[1], size[0]))) / min(size)

    def perturb_region(self, region: Image.Image, scale: float, seed: int) -> Image.Image:
        """A protected copy of part of an image, for which `get_local_scale` returned `scale`."""
        side = round(min(region.size) * scale)
        policy = replace(self._policy, side=side, min_upscale_factor=1 if scale < 1 else math.inf)
        return self._perturb_section(region, seed, [], None, policy)

    def _perturb_section(
        self,
        image: Image.Image,
        seed: int,
        notes: list[str],
        on_step: OnStep | None,
        policy: ResolutionPolicy | None = None,
    ) -> Image.Image:
        metadata, levels = self._plan.metadata, self._settings.levels
        working_image = WorkingImage(
            image, policy or self._policy, masking=self._plan.masking, levels=levels
        )
        if self._runner and metadata:
            generated = generate_perturbation(self._runner, metadata, working_image, seed)
        else:
            generated = GeneratorOutput(np.zeros_like(working_image.pixels))
        perturbation = generated.perturbation
        if self._attack:
            perturbation, attack_notes = self._attack.optimize_perturbation(
                image, working_image, generated, seed, on_step
            )
            notes += attack_notes
        protected = apply_perturbation(image, working_image, perturbation, levels)
        if _images_differ(image, protected):
            return protected
        if min(image.size) < 8:  # Clipping removed the whole perturbation, so move toward gray.
            toward_gray = np.sign(0.5 - working_image.pixels)
            return apply_perturbation(image, working_image, toward_gray, levels)
        raise ProtectionFailed("No pixel changed. Increase steps or epsilon.")

    def _load_runner(self, network: Path, metadata: NetworkMetadata) -> Runner:
        key = ("network", self._network_digest)
        if self._device == "cpu" and (self._settings.backend != "torch" or self._plan.steps):
            allow_int8 = self._settings.precision != "float32"
            load = partial(OnnxRunner, network, metadata, allow_int8=allow_int8)
            return process.get_or_load((key, allow_int8), load)
        from atfs_sdk.gradient.networks import TorchRunner

        return process.get_or_load(
            (key, self._device), lambda: TorchRunner(network, metadata, self._device)
        )

    def _choose_resolution_policy(self) -> ResolutionPolicy:
        """Work at the resolution of the largest input that the perturbation is optimized for."""
        plan = self._plan
        network_policy = plan.metadata and get_resolution_policy(plan.metadata)
        if network_policy and not plan.has_image_steps:
            return network_policy
        input_sizes = [
            (extractor.max_working_side, extractor.multiple)
            for extractor, weight in plan.extractors
            if (extractor, weight) not in plan.embedders
        ]
        if network_policy and plan.preset is not STRONG:
            input_sizes.append((network_policy.side, network_policy.multiple))
        return ResolutionPolicy(
            *max(input_sizes), min_upscale_factor=1.5, interpolates=plan.masking
        )

    def _build_setup(self) -> Setup:
        plan = self._plan
        fingerprint_fields = {
            "version": _FINGERPRINT_VERSION,
            "levels": self._settings.levels,
            "survive_jpeg": self._settings.survive_jpeg,
            "masking": plan.masking,
            "target": identify_target(plan.target),
            "network": self._network_digest,
            "steps": plan.steps,
            "stops_early": self._attack and self._attack.stops_early,
            "schedule": asdict(plan.preset.schedule) if plan.steps else None,
            "extractors": self._attack.fingerprint_fields if self._attack else None,
        }
        if self.identity:
            fingerprint_fields["identity"] = self.identity.attack.fingerprint_fields
        attack_fields = [
            plan.preset.name,
            fingerprint_fields["extractors"],
            fingerprint_fields.get("identity"),
        ]
        setup = Setup(
            generator_id=compute_generator_id(self._settings, self._network_digest),
            attack_id=compute_method_id(attack_fields) if plan.steps else "",
            preset=plan.preset.name,
            extractors=plan.metadata.extractors if plan.metadata else (),
            steps=plan.steps,
            backend=self._runner.name if self._runner else "",
            device="cuda:0" if self._device == "cuda" else self._device,
            precision=self._runner.precision if self._runner else "float32",
            fingerprint=compute_method_id(fingerprint_fields),
        )
        attack = self._attack or (self.identity and self.identity.attack)
        if not attack:
            return setup
        backends = attack.backends
        return replace(
            setup,
            extractors=tuple(extractor.name for extractor, _ in plan.extractors),
            backend="+".join(dict.fromkeys(backend.name for backend in backends)),
            precision="+".join(dict.fromkeys(backend.precision for backend in backends)),
        )


def _images_differ(first: Image.Image, second: Image.Image) -> bool:
    """Compare the top rows first, which nearly always avoids a pass over every pixel."""
    top = (0, 0, first.width, min(first.height, 16))
    top_difference = ImageChops.difference(first.crop(top), second.crop(top)).getbbox()
    return bool(top_difference or ImageChops.difference(first, second).getbbox())
