"""An image encoder of the transformers library, as a module that gives one tensor."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from atfs_sdk.extractors.architectures.layers import PerChannel, Standardise


class ImageEncoder(nn.Module):
    """Some adapters read every token and some only the pooled embedding, so both count equally."""

    def __init__(self, model: Any, mean: PerChannel, std: PerChannel) -> None:
        super().__init__()
        self.standardise, self.model = Standardise(mean, std), model

    def forward(self, x: Tensor) -> Tensor:
        output = self.model(pixel_values=self.standardise(x))
        tokens = output.last_hidden_state
        pooled = output.get("pooler_output", tokens[:, 0]).flatten(1)
        tokens = tokens.flatten(1)
        return torch.cat([tokens, pooled * math.sqrt(tokens.shape[1] / pooled.shape[1])], 1)
