"""The in-process protector: decode, perturb, encode, and verify the output."""

from __future__ import annotations

import copy
import hashlib
import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any, Self

from PIL import Image

from atfs_sdk import process
from atfs_sdk.base import BaseProtector, PhotoSource, get_file_fields, translate_errors
from atfs_sdk.engine import plan
from atfs_sdk.engine.animation import perturb_animation
from atfs_sdk.engine.run import Engine
from atfs_sdk.engine.verification import Verification
from atfs_sdk.errors import ConfigurationError
from atfs_sdk.hooks import Upload, trace_stage
from atfs_sdk.keywords import Keywords, ReplaceableKeywords, copy_parameters
from atfs_sdk.photos.alpha import fill_hidden_pixels
from atfs_sdk.photos.decode import decode_file, decode_image
from atfs_sdk.photos.difference import Difference
from atfs_sdk.photos.limits import NO_LIMITS, Limits
from atfs_sdk.photos.output import OutputSettings, unify_frames
from atfs_sdk.photos.photo import Photo
from atfs_sdk.photos.pil import convert_to_image
from atfs_sdk.photos.record import Record, append_record
from atfs_sdk.photos.retention import MIN_RETENTION
from atfs_sdk.photos.sizes import Size, fit_photo
from atfs_sdk.photos.verified_encode import (
    VerifiedOutput,
    encode_verified,
    measure_lossless,
    validate_retention,
)
from atfs_sdk.report import Report, Result, Setup
from atfs_sdk.settings import Settings
from atfs_sdk.version import __version__

_ALREADY_PROTECTED_NOTE = (
    "The input was already protected, so the two perturbations add up. "
    "Protect the original instead, or let an adapter with a secret recognize its own outputs."
)


class Protector(BaseProtector):
    """Protects photos against generative editing. `docs/settings.md` describes each keyword.

    Creating one is cheap: models load on first use, once in each process. One protector can be
    shared between threads, and created before a fork.
    """

    _min_retention = MIN_RETENTION

    @copy_parameters(Keywords)
    def __init__(self, **kwargs: Any) -> None:
        keywords = Keywords(**kwargs)
        self.settings: Settings = keywords.extract(Settings)
        super().__init__(
            limits=keywords.extract(Limits),
            output=keywords.extract(OutputSettings),
            hooks=keywords.hooks,
        )
        self._validate_plan()
        self._engines: dict[int, Engine] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_engines": {}}

    @property
    def levels(self) -> int:
        """Epsilon, in whole 8-bit levels."""
        return self.settings.levels

    @copy_parameters(ReplaceableKeywords)
    def replace(self, **kwargs: Any) -> Self:
        """Return a copy with some keywords changed. It shares the hooks and the loaded models."""

        def replace_fields(group: Any) -> Any:
            overrides = {f.name: kwargs.pop(f.name) for f in fields(group) if f.name in kwargs}
            return replace(group, **overrides) if overrides else group

        other = copy.copy(self)
        other.settings = replace_fields(self.settings)
        other._configure(replace_fields(self.limits), replace_fields(self.output))
        if kwargs:
            raise ConfigurationError(f"A protector cannot replace {', '.join(kwargs)}.")
        if other.settings is self.settings:
            other._engines = self._engines
        else:
            other._validate_plan()
        return other

    def warm_up(self) -> Setup:
        """Load the models, and return what will run. In a server, call this after the fork."""
        with translate_errors():
            setup = self._get_engine().setup
        output_fields = asdict(self.output)
        del output_fields["embed_record"]  # It changes no pixel, so outputs stay current.
        fingerprint_json = json.dumps({"version": 2, "engine": setup.fingerprint, **output_fields})
        fingerprint = hashlib.sha256(fingerprint_json.encode()).hexdigest()[:16]
        return replace(setup, levels=self.levels, fingerprint=fingerprint)

    def _validate_plan(self) -> None:
        plan.validate_settings(self.settings)

    def _get_engine(self) -> Engine:
        # After a fork, the parent's engine stays referenced and unused.
        with process.get_load_lock():
            if os.getpid() not in self._engines:
                self._engines[os.getpid()] = Engine(self.settings)
            return self._engines[os.getpid()]

    def _protect_files(
        self, source: PhotoSource, sizes: Sequence[Size | None], upload: Upload
    ) -> list[Result]:
        results, start_time = [], time.perf_counter()
        for original, format, quality in self._prepare_photos(source, sizes):
            protected = self._perturb(original, upload)
            encode = partial(self._encode_output, original, format, quality)
            verified = self._protect_faces(original, protected, encode, _decode_output, upload)
            output = verified.output
            notes = protected.with_notes(*output.notes).notes
            report = self._build_report(output.difference, notes, start_time, verified)
            data = output.data
            if self.output.embed_record:
                record = Record(__version__, report.preset, report.fingerprint, report.levels)
                data = append_record(data, format, record)
            results.append(Result(**get_file_fields(data, format), report=report))
            del protected
            start_time = time.perf_counter()
        return results

    def _encode_output(
        self,
        original: Photo,
        format: str,
        quality: int | None,
        protected: Photo,
        fallback_quality: int | None,
    ) -> VerifiedOutput:
        """`fallback_quality` applies only where the user gave no `quality`."""
        return encode_verified(
            original,
            protected,
            format=format,
            quality=quality or fallback_quality,
            refined=self._get_engine().has_image_steps,
            min_retention=self._min_retention,
        )

    def _protect_image(self, image: Image.Image, upload: Upload) -> tuple[Image.Image, Report]:
        start_time, size = time.perf_counter(), self.output.resolve_size(None)
        original = fit_photo(decode_image(image, self.limits, [size]), size)
        original = unify_frames(self.output.mark_photo(original))
        protected = self._perturb(original, upload)
        verified = self._protect_faces(original, protected, lambda p, _: p, lambda p: p, upload)
        protected = verified.output
        difference = validate_retention(measure_lossless(original, protected))
        report = self._build_report(difference, protected.notes, start_time, verified)
        return convert_to_image(protected, size.quality, refined=report.steps > 0), report

    @trace_stage("perturb")
    def _perturb(self, photo: Photo, upload: Upload) -> Photo:
        frames = []
        notes = [_ALREADY_PROTECTED_NOTE] if photo.was_protected else []
        on_step = partial(self.hooks.notify, "on_step", upload)
        engine, images = self._get_engine(), [frame.image for frame in photo.frames]
        if photo.loop_count is None:
            results = (engine.perturb(image, _compute_seed(image), on_step) for image in images)
        else:
            results = perturb_animation(engine, images, _compute_seed(images[0]), on_step)
        for frame, (image, frame_notes) in zip(photo.frames, results, strict=True):
            # A perturbation under full transparency would only add bytes, and the
            # original's edge colors must not remain there.
            frames.append(fill_hidden_pixels(replace(frame, image=image)))
            notes += frame_notes
            if photo.frames[1:]:
                self.hooks.notify("on_frame", upload, len(frames), len(photo.frames))
        return replace(photo, frames=frames).with_notes(*notes)

    def _protect_faces[T](
        self,
        original: Photo,
        protected: Photo,
        encode: Callable[[Photo, int | None], T],
        decode: Callable[[T], Photo],
        upload: Upload,
    ) -> Verification[T]:
        """Encode `protected`. With a face embedder, also optimize and verify each face."""
        if (identity := self._get_engine().identity) is None:
            return Verification(encode(protected, None))
        on_step = partial(self.hooks.notify, "on_step", upload)
        seed = _compute_seed(original.frames[0].image)
        return identity.protect_faces(original, protected, encode, decode, seed, on_step)

    def _build_report(
        self,
        difference: Difference,
        notes: tuple[str, ...],
        start_time: float,
        verified: Verification[Any],
    ) -> Report:
        return Report(
            **asdict(self.warm_up()),
            seconds=time.perf_counter() - start_time,
            largest_change=difference.max_levels,
            psnr=difference.psnr,
            sampled=difference.sampled,
            face_count=verified.face_count,
            identity_similarity=verified.similarity,
            notes=(*notes, *verified.notes),
        )


def _decode_output(output: VerifiedOutput) -> Photo:
    return decode_file(output.data, NO_LIMITS)


def _compute_seed(image: Image.Image) -> int:
    """Derive a seed from the exact pixels of `image`, which the output does not reveal."""
    if image.width * image.height > 2**20:  # A subsample has enough entropy.
        image = image.resize((256, 256), Image.Resampling.NEAREST)
    return int.from_bytes(hashlib.sha256(image.tobytes()).digest()[:8])
