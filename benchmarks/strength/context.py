"""The photos and models of one run. Within it, nothing is loaded or protected twice."""

import time
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from atfs_sdk.gradient.device import resolve_device
from benchmarks.common import encode_image, make_sample_photo
from benchmarks.strength import baselines, models, photos
from benchmarks.strength.methods import Method
from benchmarks.strength.output_cache import OutputCache
from benchmarks.strength.portraits import read_portraits


@dataclass(eq=False)
class RunContext:
    """Its fields are the command's options."""

    photos: list[Path]
    out: Path
    models: Path | None = None
    stargan: Path | None = None
    vq: Path | None = None
    pipeline: str | None = None
    il_niqe: bool = False
    pdq: bool = False

    def __post_init__(self):
        for name in ("get_model", "get_protector", "run_method", "_get_output_cache"):
            setattr(self, name, cache(getattr(self, name)))

    @cached_property
    def portraits(self):
        return {portrait.path.stem: portrait for portrait in read_portraits(self.photos[0], "eval")}

    def load_uploads(self, uploads):
        """Each photo's name, and its file's bytes."""
        paths = {
            name: photos.find_photo(name, self.photos) for name in uploads.names or self.portraits
        }
        return {name: uploads.encode_file(path) for name, path in paths.items()}

    def get_model(self, role):
        if role in ("sd", "sdxl"):
            return models.load_autoencoder(role)
        if role == "sdedit":
            return models.load_sdedit(self.pipeline)
        if role == "gan" and self.stargan:
            return models.load_stargan(self.stargan)
        if role == "vq" and self.vq:
            return models.load_vq_model(self.vq)
        return models.load_file_model(role, self.models)

    def get_protector(self, method):
        against = [self.get_model(role) for role in method.against]
        if against:  # A tiny image loads the back ends, so that no photo's time includes that.
            warm_up = Method(method.name, method.against, 3, 16).prepare(against)
            warm_up(encode_image(make_sample_photo(32, 32), "PNG"))
        return method.prepare(against)

    def run_method(self, method, upload):
        """The protected file, and the CPU seconds that it took."""
        protect, start = self.get_protector(method), time.process_time()
        return protect(upload), time.process_time() - start

    def get_cached_output(self, role, photo):
        """For a clean or a noisy photo only."""
        return self._get_output_cache(role).get_output(photo)

    def _get_output_cache(self, role):
        return OutputCache(
            self.out / "kept", self.get_model(role).origin, self.get_model(role).edit
        )

    def compute_il_niqe(self, image):
        """IL-NIQE, for which higher is worse."""
        return float(self._il_niqe(baselines.to_device_tensor(image)))

    @cached_property
    def _il_niqe(self):
        import pyiqa

        return pyiqa.create_metric("ilniqe", device=resolve_device(None))
