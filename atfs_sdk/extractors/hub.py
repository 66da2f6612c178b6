"""Models that are loaded by hub name or from a directory."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors.base import Extractor, hash_files

_WEIGHT_FILES = (
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin",
    "model.safetensors",
    "pytorch_model.bin",
)


@dataclass(frozen=True)
class Pretrained(Extractor):
    """`source` is a hub name or a directory. `revision` pins a hub model to one commit."""

    source: str | Path
    _: KW_ONLY
    subfolder: str | None = None
    revision: str | None = None

    def get_default_name(self) -> str:
        return Path(self.source, self.subfolder or "").as_posix()

    def get_origin(self) -> str:
        path = Path(self.source, self.subfolder or "")
        return hash_files(path) if path.is_dir() else path.as_posix()

    def is_installed(self) -> bool:
        from huggingface_hub import try_to_load_from_cache
        from huggingface_hub.errors import HFValidationError

        if Path(self.source, self.subfolder or "").is_dir():
            return True
        files = (Path(self.subfolder or "", name).as_posix() for name in _WEIGHT_FILES)
        try:
            cached_paths = [
                try_to_load_from_cache(str(self.source), file, revision=self.revision)
                for file in files
            ]
        except HFValidationError:  # It is the path of a directory that does not exist.
            return False
        return any(isinstance(path, str) for path in cached_paths)


def load_pretrained(
    class_name: str, source: str | Path, subfolder: str | None, revision: str | None = None
) -> Any:
    """Load the diffusers class `class_name`."""
    import diffusers

    if not hasattr(diffusers, class_name):
        raise ConfigurationError(
            f"{source} is a {class_name}. Run: pip install --upgrade diffusers"
        )
    return load_weights(
        getattr(diffusers, class_name), source, subfolder=subfolder, revision=revision
    )


def load_weights(loader: Any, source: str | Path, **options: Any) -> Any:
    """Load a model of the class `loader`. A missing tensor is an error, not a random one."""
    model, loading_info = load_cache_first(
        loader.from_pretrained, source, output_loading_info=True, **options
    )
    if missing_keys := loading_info["missing_keys"]:
        raise ConfigurationError(
            f"{source} lacks weights that a {type(model).__name__} needs, such as "
            f"{min(missing_keys)}. Check the name, directory and subfolder."
        )
    return model.eval().requires_grad_(False)


def load_cache_first(read: Callable[..., Any], source: str | Path, **options: Any) -> Any:
    """Call a hub loader. A cached model needs no network, and cannot change under a service."""
    # Diffusers passes the hub an argument that it warns about. No user can act on that.
    warnings.filterwarnings("ignore", "The `local_dir_use_symlinks` argument")
    try:
        try:
            return read(source, local_files_only=True, **options)
        except OSError:
            return read(source, **options)
    except Exception as error:
        raise ConfigurationError(
            f"Cannot load {source}: {error}\n{_get_error_hint(source, error)}"
        ) from error


def _get_error_hint(source: str | Path, error: BaseException | None) -> str:
    """Search the causes of `error`: diffusers reports a gated model as an invalid name."""
    from huggingface_hub.errors import GatedRepoError

    while error is not None:
        if isinstance(error, GatedRepoError):
            return (
                f"The model is gated. Accept its licence at https://huggingface.co/{source}, and "
                "set HF_TOKEN to a token of that account."
            )
        error = error.__cause__ or error.__context__
    return (
        'Check the name or directory. A pipeline needs a subfolder, such as "vae". Run '
        "`atfs download` where there is a network, after deleting any damaged copy."
    )
