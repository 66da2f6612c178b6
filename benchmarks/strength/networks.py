"""Two published networks that are only measured on. Each maps pixels in [0, 1] to the same."""

from torch import nn
from torch.nn import functional as F

from atfs_sdk.extractors.architectures.layers import Skip, build_conv, build_upsampling_conv
from atfs_sdk.extractors.architectures.small import NearestCode


class FaceVQVAE(nn.Module):
    """The VQ-VAE of `anananan116/VQ-VAE-Image-Generation`."""

    def __init__(self, weights):
        super().__init__()

        def build_norm_and_relu(name):
            norm = nn.BatchNorm2d(len(weights[f"{name}.weight"]))
            stored_keys = [key for key in norm.state_dict() if key != "num_batches_tracked"]
            norm.load_state_dict({key: weights[f"{name}.{key}"] for key in stored_keys})
            return [norm, nn.ReLU()]

        def build_residual_block(name, ends_raw=False):
            first = [
                build_conv(weights, f"{name}.conv1"),
                *build_norm_and_relu(f"{name}.batch_norm1"),
            ]
            last = [] if ends_raw else build_norm_and_relu(f"{name}.batch_norm2")
            return Skip(*first, build_conv(weights, f"{name}.conv2"), *last)

        layers = []
        for name in ("encoder.conv_layers.0", "encoder.conv_layers.1"):
            layers += [
                build_conv(weights, f"{name}.conv", 2),
                *build_norm_and_relu(f"{name}.batch_norm"),
            ]
        self.layers = nn.Sequential(
            *layers,
            build_residual_block("encoder.res_layers.0"),
            build_residual_block("encoder.res_layers.1", ends_raw=True),
            NearestCode(weights["quantization.embed"].T),
            *(build_residual_block(f"decoder.res_layers.{index}") for index in range(2)),
            build_upsampling_conv(weights, "decoder.decov_layers.0.deconv"),
            *build_norm_and_relu("decoder.decov_layers.0.batch_norm"),
            build_upsampling_conv(weights, "decoder.decov_layers.1.deconv"),
        )

    def forward(self, x):
        return (self.layers(x * 2 - 1) + 1) / 2


class Purifier(nn.Module):
    """Real-ESRGAN's compact upscaler, which redraws fine detail, and a resize back to the start."""

    def __init__(self, weights):
        super().__init__()
        depth, layers = sum(name.endswith(".prelu") for name in weights), []
        for index in range(depth):
            slopes = weights[f"{index}.prelu"]
            layers += [build_conv(weights, str(index)), nn.PReLU(len(slopes))]
            layers[-1].load_state_dict({"weight": slopes})
        self.detail = nn.Sequential(*layers, build_conv(weights, str(depth)), nn.PixelShuffle(4))

    def forward(self, x):
        large = F.interpolate(x, scale_factor=4) + self.detail(x)
        return F.interpolate(large, x.shape[2:], mode="bicubic", antialias=True)
