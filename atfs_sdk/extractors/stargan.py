"""The encoders of StarGAN v1 and v2, from the authors' checkpoints.

Those weights are for non-commercial use, so the SDK neither bundles nor downloads them.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors.base import Extractor, hash_files

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class _StarGAN(Extractor):
    checkpoint: str | Path
    _: KW_ONLY
    side: int = 256
    face: bool = True

    def get_origin(self) -> str:
        return hash_files(Path(self.checkpoint))

    def _load_checkpoint(self, encoder: nn.Module, section: str | None) -> nn.Module:
        import torch

        try:
            stored = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            stored = stored if section is None else stored[section]
            encoder.load_state_dict({key: stored[key] for key in encoder.state_dict()})
        except Exception as error:
            raise ConfigurationError(
                f"Cannot read {self.checkpoint} as a {self.name} checkpoint ({error!r}). Give the "
                "path of the authors' 200000-G.ckpt for v1, or 100000_nets_ema.ckpt for v2."
            ) from error
        return encoder


@dataclass(frozen=True, kw_only=True)
class StarGANv1(_StarGAN):
    """The generator after its residual blocks. `attributes` are the edit it is asked for.

    The authors publish checkpoints for 128 and for 256 pixels, which have the same tensors. Give
    the one that yours is for as `side`. Without it, both sizes are covered.
    """

    name: str = "stargan-v1"
    attributes: tuple[float, ...] = (0, 0, 0, 0, 0)
    side: int = 0

    def __post_init__(self) -> None:
        if self.side == 0:
            object.__setattr__(self, "side", 256)
            object.__setattr__(self, "includes_half_size", True)
        super().__post_init__()

    def load(self) -> nn.Module:
        from atfs_sdk.extractors.architectures.stargan import EncoderV1

        return self._load_checkpoint(EncoderV1(self.attributes), None)


@dataclass(frozen=True, kw_only=True)
class StarGANv2(_StarGAN):
    """The face generator's bottleneck, and the three earlier maps that its decoder also reads."""

    name: str = "stargan-v2"

    def load(self) -> nn.Module:
        from atfs_sdk.extractors.architectures.stargan import EncoderV2

        return self._load_checkpoint(EncoderV2(), "generator")
