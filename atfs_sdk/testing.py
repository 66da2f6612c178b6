"""A test double for `Protector`. It imports no torch, and protects nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from atfs_sdk.engine.method_ids import compute_generator_id, compute_method_id
from atfs_sdk.hooks import Upload
from atfs_sdk.keywords import Keywords, copy_parameters
from atfs_sdk.protector import Protector
from atfs_sdk.report import Setup
from atfs_sdk.settings import Settings


@dataclass(frozen=True)
class Call:
    """One call of a `FakeProtector`. `photo` is the argument that the caller passed."""

    photo: Any
    upload: Upload


class _FakeEngine:
    identity, has_image_steps = None, False

    def __init__(self, settings: Settings) -> None:
        """The identifiers follow `settings`, so that seals behave as a real protector's do."""
        has_steps = settings.steps or settings.preset not in ("auto", "fast")
        extractor_names = [extractor.name for extractor, _ in settings.weighted_extractors]
        attack_id = compute_method_id([settings.preset, settings.steps, extractor_names])
        self.setup = Setup(
            preset="fake",
            extractors=(),
            steps=0,
            backend="none",
            device="cpu",
            precision="none",
            fingerprint="fake",
            generator_id=compute_generator_id(settings, str(settings.network)),
            attack_id=attack_id if has_steps else "",
        )

    def get_local_scale(self, size: tuple[int, int]) -> None:
        """Return None, so that all of each animation frame is perturbed."""

    def perturb(self, image: Image.Image, *_: object) -> tuple[Image.Image, list[str]]:
        return Image.fromarray(np.asarray(image) ^ 4), []


@dataclass(frozen=True, kw_only=True)
class _FakeKeywords(Keywords):
    error: Exception | None = None


class FakeProtector(Protector):
    """Decodes, validates, encodes and calls hooks as `Protector` does, but only flips one bit.

    Attributes:
        calls: Every call, in order.
        error: While set, each call raises this.
    """

    _min_retention = 0.1  # A flipped bit survives a lossy codec worse than a real perturbation.

    @copy_parameters(_FakeKeywords)
    def __init__(self, *, error: Exception | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.calls: list[Call] = []
        self.error = error

    def _validate_plan(self) -> None:
        """Do nothing: the real validation depends on whether torch is installed."""

    def _get_engine(self) -> Any:
        return _FakeEngine(self.settings)

    @contextmanager
    def _call_scope(self, photo: object, upload: Upload | None) -> Iterator[Upload]:
        self.calls.append(Call(photo, upload or Upload.from_source(photo)))
        with super()._call_scope(photo, upload) as active_upload:
            if self.error is not None:
                raise self.error
            yield active_upload
