"""Any torch module as an extractor."""

from __future__ import annotations

import copy
import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from atfs_sdk.extractors.base import Extractor

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, eq=False)  # The module may have been trained since it was last wrapped.
class Custom(Extractor):
    """A module from images (N, 3, H, W) to one tensor. The SDK works on a copy of it."""

    module: nn.Module

    def get_default_name(self) -> str:
        return type(self.module).__name__

    def get_origin(self) -> str:
        digest = hashlib.sha256(repr(self.module).encode())
        for tensor in (*self.module.parameters(), *self.module.buffers()):
            digest.update(tensor.detach().float().cpu().numpy().tobytes())
        return f"sha256:{digest.hexdigest()[:32]}"

    def load(self) -> nn.Module:
        return copy.deepcopy(self.module)
