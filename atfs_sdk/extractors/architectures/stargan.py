"""StarGAN's encoders, with layers named as the authors' checkpoints name them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _build_instance_norm(channels: int) -> nn.Module:
    """Normalize by each image's own statistics, as the authors' code does."""
    return nn.GroupNorm(channels, channels)


def _build_conv_and_norm(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    padding = (kernel - 1) // 2
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False),
        _build_instance_norm(outputs),
    ]


class _BlockV1(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (_build_conv_and_norm(width, width, 3, 1) for _ in range(2))
        self.main = nn.Sequential(*first, nn.ReLU(), *second)

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = self.main(x)
        return x + residual


class EncoderV1(nn.Module):
    """StarGAN v1's generator up to its last residual block, conditioned on `attributes`."""

    attributes: Tensor

    def __init__(self, attributes: Sequence[float], width: int = 64, blocks: int = 6) -> None:
        super().__init__()
        attribute_maps = torch.tensor(attributes, dtype=torch.float32).view(1, -1, 1, 1)
        self.register_buffer("attributes", attribute_maps, persistent=False)
        layers: list[nn.Module] = []
        downsampling = [(width, 2 * width, 4, 2), (2 * width, 4 * width, 4, 2)]
        for shape in [(3 + len(attributes), width, 7, 1), *downsampling]:
            layers += [*_build_conv_and_norm(*shape), nn.ReLU()]
        self.main = nn.Sequential(*layers, *(_BlockV1(4 * width) for _ in range(blocks)))

    def forward(self, x: Tensor) -> Tensor:
        attribute_maps = self.attributes.expand(x.shape[0], -1, *x.shape[2:])
        features: Tensor = self.main(torch.cat([x, attribute_maps], 1))
        return features


class _BlockV2(nn.Module):
    def __init__(self, inputs: int, outputs: int, downsamples: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = _build_instance_norm(inputs), _build_instance_norm(inputs)
        self.conv1 = nn.Conv2d(inputs, inputs, 3, padding=1)
        self.conv2 = nn.Conv2d(inputs, outputs, 3, padding=1)
        widens = inputs != outputs
        self.conv1x1 = nn.Conv2d(inputs, outputs, 1, bias=False) if widens else nn.Identity()
        self.pool = nn.AvgPool2d(2) if downsamples else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        main = self.pool(self.conv1(F.leaky_relu(self.norm1(x), 0.2)))
        main = self.conv2(F.leaky_relu(self.norm2(main), 0.2))
        output: Tensor = (main + self.pool(self.conv1x1(x))) / math.sqrt(2)
        return output


class EncoderV2(nn.Module):
    """StarGAN v2's encoder, whose features are its bottleneck and its three skip connections."""

    def __init__(self) -> None:
        super().__init__()
        widths = [64, 128, 256, 512, 512, 512, 512, 512]
        self.from_rgb = nn.Conv2d(3, 64, 3, padding=1)
        self.encode = nn.ModuleList(_BlockV2(widths[i], widths[i + 1], i < 5) for i in range(7))

    def compute_feature_maps(self, x: Tensor) -> list[Tensor]:
        """Return the output of each block."""
        outputs = [self.from_rgb(x)]
        for block in self.encode:
            outputs.append(block(outputs[-1]))
        return outputs[1:]

    def forward(self, x: Tensor) -> Tensor:
        maps = self.compute_feature_maps(x)
        # Scaled so that in a squared distance the bottleneck counts as much as the three skips.
        map_weights = [(0, 1 / 192), (1, 1 / 96), (2, 1 / 48), (6, 1.0)]
        return torch.cat([maps[i].flatten(1) * math.sqrt(weight) for i, weight in map_weights], 1)
