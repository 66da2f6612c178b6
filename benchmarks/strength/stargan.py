"""StarGAN's whole generators: the SDK's encoders with their decoders. Images are in [-1, 1]."""

import torch
from torch import nn
from torch.nn import functional as F

from atfs_sdk.extractors.architectures.stargan import EncoderV1, EncoderV2


def load_generator(path):
    """From the authors' checkpoint of either version, or from a narrower one in v1's layout."""
    stored = torch.load(path, map_location="cpu", weights_only=True)
    if "generator" in stored:
        generator = GeneratorV2()
        mapping = {f"mapping.{key}": value for key, value in stored["mapping_network"].items()}
        stored = stored["generator"] | mapping
    else:
        width, inputs = stored["main.0.weight"].shape[:2]
        blocks = sum(key.endswith(".main.0.weight") for key in stored)
        generator = GeneratorV1(inputs - 3, width, blocks)
    generator.load_state_dict({key: stored[key] for key in generator.state_dict()})
    return generator.eval().requires_grad_(False)


class GeneratorV1(nn.Module):
    """`edits` each switch on one attribute."""

    def __init__(self, attributes=5, width=64, blocks=6):
        super().__init__()
        self._shape, self.edits = (width, blocks), list(torch.eye(attributes))
        layers = list(EncoderV1([0] * attributes, width, blocks).main)
        for channels in (4 * width, 2 * width):
            upsample = nn.ConvTranspose2d(channels, channels // 2, 4, 2, 1, bias=False)
            layers += [upsample, nn.GroupNorm(channels // 2, channels // 2), nn.ReLU()]
        self.main = nn.Sequential(*layers, nn.Conv2d(width, 3, 7, padding=3, bias=False), nn.Tanh())

    def forward(self, x, edit):
        attribute_maps = edit.to(x).view(-1, len(self.edits), 1, 1).expand(len(x), -1, *x.shape[2:])
        return self.main(torch.cat([x, attribute_maps], 1))

    def build_encoder(self):
        encoder, state = EncoderV1([0] * len(self.edits), *self._shape), self.state_dict()
        encoder.load_state_dict({key: state[key] for key in encoder.state_dict()})
        return encoder


class _StyledNorm(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.fc = nn.Linear(64, 2 * channels)

    def forward(self, x, style):
        gain, shift = self.fc(style)[..., None, None].chunk(2, 1)
        return F.leaky_relu((1 + gain) * F.instance_norm(x) + shift, 0.2)


class _StyledBlock(nn.Module):
    def __init__(self, inputs, outputs, scale):
        super().__init__()
        self.norm1, self.norm2 = _StyledNorm(inputs), _StyledNorm(outputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.scale = scale

    def forward(self, x, style):
        x = self.conv1(F.interpolate(self.norm1(x, style), scale_factor=self.scale))
        return self.conv2(self.norm2(x, style))


def _build_mlp(*widths):
    pairs = [(nn.Linear(*widths[i : i + 2]), nn.ReLU()) for i in range(len(widths) - 1)]
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


class GeneratorV2(EncoderV2):
    """The face model without landmark masks. `edits` are a latent and a domain."""

    def __init__(self):
        super().__init__()
        widths = [512, 512, 512, 512, 512, 256, 128, 64]
        self.decode = nn.ModuleList(
            _StyledBlock(widths[i], widths[i + 1], 1 + (i > 1)) for i in range(7)
        )
        self.to_rgb = nn.Sequential(nn.GroupNorm(64, 64), nn.LeakyReLU(0.2), nn.Conv2d(64, 3, 1))
        heads = nn.ModuleList(_build_mlp(512, 512, 512, 512, 64)[:-1] for _ in range(2))
        shared = _build_mlp(16, 512, 512, 512, 512)
        self.mapping = nn.ModuleDict({"shared": shared, "unshared": heads})
        latent = torch.randn(1, 16, generator=torch.Generator().manual_seed(0))
        self.edits = [(latent, domain) for domain in range(2)]

    def forward(self, x, edit):
        latent, domain = edit
        style = self.mapping.unshared[domain](self.mapping.shared(latent.to(x)))
        x = self.compute_feature_maps(x)[-1]
        for block in self.decode:
            x = block(x, style)
        return self.to_rgb(x)

    def build_encoder(self):
        encoder, state = EncoderV2(), self.state_dict()
        encoder.load_state_dict({key: state[key] for key in encoder.state_dict()})
        return encoder
