"""The residual generator of CycleGAN, pix2pix and their derivatives, built from stored tensors.

All store one numbered list of layers. They differ in the names around the numbers, in whether norms
have weights, in padding and dropout, and in how the decoder upsamples.
"""

import re

from torch import nn

from atfs_sdk.extractors.architectures.layers import (
    Editor,
    Skip,
    Weights,
    build_conv,
    build_norm,
    build_upsampling_conv,
)

_FIRST_LAYER = "1.weight"  # A padding comes before it.
_LAYER_NAME = re.compile(r"\d+(\.[a-z_]+\.\d+)?\.(weight|bias|running_\w+|num_batches_tracked)")


def build_residual_generator(stored: Weights, generator: str | None) -> Editor:
    """Build the editor. `generator` selects one by its key, if `stored` holds several."""
    weights = _select_generator(stored, generator)
    if unexpected := [name for name in weights if not _LAYER_NAME.fullmatch(name)]:
        raise ValueError(f"a plain residual generator has no {unexpected[0]}")
    convolutions = {name.removesuffix(".weight") for name in weights if weights[name].dim() == 4}

    def append_norm(layer: nn.Module, name: str, channels: int) -> list[nn.Module]:
        """Norms use each image's own statistics, as in CycleGAN's and pix2pix's test scripts."""
        convolutions.remove(name)
        next_name = re.sub(r"\d+$", lambda number: str(int(number[0]) + 1), name)
        if f"{next_name}.weight" in weights:
            return [layer, build_norm(weights, next_name)]
        return [layer, nn.GroupNorm(channels, channels, affine=False)]

    def build_stage(name: str, stride: int = 1, reflect_padding: bool = False) -> list[nn.Module]:
        return append_norm(
            build_conv(weights, name, stride, reflect_padding=reflect_padding),
            name,
            _get_out_channels(weights, name),
        )

    def list_block_convolutions(layer_index: int) -> list[str]:
        return sorted(name for name in convolutions if name.startswith(f"{layer_index}."))

    encoder, index = [*build_stage("1", reflect_padding=True), nn.ReLU()], 4
    downsample_count = 0
    while str(index) in convolutions:
        encoder += [*build_stage(str(index), 2), nn.ReLU()]
        index, downsample_count = index + 3, downsample_count + 1
    if not list_block_convolutions(index):
        raise ValueError(f"layer {index} is not a residual block")
    while names := list_block_convolutions(index):
        first, second = names
        reflect_padding = not first.endswith(".0")  # Only a padding layer can come before it.
        encoder.append(
            Skip(
                *build_stage(first, reflect_padding=reflect_padding),
                nn.ReLU(),
                *build_stage(second, reflect_padding=reflect_padding),
            )
        )
        index += 1

    decoder: list[nn.Module] = []
    for _ in range(downsample_count):
        if (name := str(index)) in convolutions:
            channels = weights[f"{name}.weight"].shape[1]
            decoder += [
                *append_norm(build_upsampling_conv(weights, name), name, channels),
                nn.ReLU(),
            ]
            index += 3
        else:  # An upsampling layer, which has no weights, and then a convolution.
            decoder += [nn.Upsample(scale_factor=2), *build_stage(str(index + 1)), nn.ReLU()]
            index += 4
    last = str(index + 1)
    if convolutions != {last} or (
        weights[_FIRST_LAYER].shape[1],
        _get_out_channels(weights, last),
    ) != (
        3,
        3,
    ):
        raise ValueError("its layers do not map an RGB image to an RGB image")
    return Editor(encoder, [*decoder, build_conv(weights, last, reflect_padding=True), nn.Tanh()])


def _get_out_channels(weights: Weights, name: str) -> int:
    return len(weights[f"{name}.weight"])


def _select_generator(stored: Weights, key: str | None) -> Weights:
    """Return one generator's tensors, without their prefix. Its first kernel is 7 by 7."""
    prefixes = [
        name.removesuffix(_FIRST_LAYER)
        for name, tensor in stored.items()
        if f".{name}".endswith(f".{_FIRST_LAYER}") and tensor.shape[2:] == (7, 7)
    ]
    if not prefixes:
        raise ValueError("it holds no residual generator")
    matches = [prefix for prefix in prefixes if not key or f".{key}." in f".{prefix}"]
    if len(matches) != 1:
        names = ", ".join(prefix.rstrip(".") for prefix in prefixes)
        raise ValueError(f"select one of its generators with generator=: {names}")
    return {
        name.removeprefix(matches[0]): tensor
        for name, tensor in stored.items()
        if name.startswith(matches[0])
    }
