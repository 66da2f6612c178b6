"""`CycleGAN` on checkpoints laid out as the common training scripts save them."""

import pytest
import torch
from torch import nn

from atfs_sdk import ConfigurationError, Protector
from atfs_sdk.extractors import CycleGAN
from tests.models import image_to_tensor, make_seeded_state
from tests.support import make_portrait

NORMS = {
    "plain": nn.InstanceNorm2d,
    "affine": lambda width: nn.InstanceNorm2d(width, affine=True),
    "tracked": lambda width: nn.InstanceNorm2d(width, track_running_stats=True),
    "batch": nn.BatchNorm2d,
}


class Block(nn.Module):
    def __init__(self, name, layers):
        super().__init__()
        self.add_module(name, nn.Sequential(*layers))

    def forward(self, x):
        return x + next(self.children())(x)


def make_generator(
    norm="plain", dropout=False, reflect_padding=True, downsample_count=2, upsample=False, blocks=3
):
    """It stays in training mode, as CycleGAN's test script leaves it, but drops nothing."""
    make_norm, width = NORMS[norm], 4 * 2**downsample_count

    def make_stage(layer):
        return [layer, make_norm(layer.out_channels), nn.ReLU()]

    def make_half_block():
        layer = nn.Conv2d(width, width, 3, padding=int(not reflect_padding), bias=norm != "batch")
        return [nn.ReflectionPad2d(1)] * reflect_padding + make_stage(layer)

    layers = [nn.ReflectionPad2d(3), *make_stage(nn.Conv2d(3, 4, 7))]
    for level in range(downsample_count):
        layers += make_stage(nn.Conv2d(4 * 2**level, 8 * 2**level, 3, 2, 1))
    for _ in range(blocks):
        name = "block" if upsample else "conv_block"
        layers.append(
            Block(name, make_half_block() + [nn.Dropout(0)] * dropout + make_half_block()[:-1])
        )
    for level in reversed(range(downsample_count)):
        sizes = (8 * 2**level, 4 * 2**level, 3)
        if upsample:
            layers += [nn.Upsample(scale_factor=2), *make_stage(nn.Conv2d(*sizes, padding=1))]
        else:
            layers += make_stage(nn.ConvTranspose2d(*sizes, 2, 1, 1))
    model = nn.Sequential(*layers, nn.ReflectionPad2d(3), nn.Conv2d(4, 3, 7), nn.Tanh())
    state = {key: value.shape for key, value in model.state_dict().items()}
    model.load_state_dict(make_seeded_state(state))
    return model.requires_grad_(False)


@pytest.mark.parametrize(
    "options",
    [
        *({"norm": norm, "dropout": dropout} for norm in NORMS for dropout in (False, True)),
        {"reflect_padding": False},
        {"reflect_padding": False, "dropout": True},
        {"upsample": True},
        {"downsample_count": 3, "blocks": 9},
    ],
    ids=str,
)
def test_it_computes_what_the_saved_generator_does(options, tmp_path):
    model, x = make_generator(**options), image_to_tensor(make_portrait(48, 40)) * 2 - 1
    path = tmp_path / "latest_net_G.pth"
    torch.save(model.state_dict(prefix="model."), path)
    last_block = max(index for index, layer in enumerate(model) if isinstance(layer, Block))
    tolerances = {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(CycleGAN(path).load()(x), model[: last_block + 1](x), **tolerances)
    torch.testing.assert_close(CycleGAN(path).editor()(x), model(x), **tolerances)


def test_it_finds_the_generator_in_a_training_checkpoint(tmp_path):
    first_generator = make_generator()
    second_generator = make_generator(blocks=1)
    path = tmp_path / "epoch.pt"
    torch.save({"epoch": 3, "state_dict": first_generator.state_dict(prefix="module.main.")}, path)
    photo = make_portrait()
    assert Protector(preset="strong", steps=4, extractors=[CycleGAN(path)]).protect(photo) != photo

    path = tmp_path / "both.pt"
    torch.save(
        {"G_A": first_generator.state_dict(prefix="model."), "G_B": second_generator.state_dict()},
        path,
    )
    with pytest.raises(ConfigurationError, match=r"generator=: G_A\.model, G_B"):
        CycleGAN(path).load()
    first, second = (CycleGAN(path, generator=key) for key in ("G_A", "G_B"))
    x = image_to_tensor(photo)
    torch.testing.assert_close(second.editor()(x), second_generator(x), atol=1e-4, rtol=1e-4)
    assert first.get_origin() != second.get_origin()


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (nn.Sequential(nn.Conv2d(3, 4, 4)).state_dict(), "no residual generator"),
        (make_generator().state_dict() | {"7.filt": torch.ones(8, 1, 3, 3)}, r"has no 7\.filt"),
        (make_generator()[:-4].state_dict(), "RGB image"),
        (make_generator(), "state_dict"),  # A pickled module would run code.
    ],
    ids=["discriminator", "blurred downsampling", "truncated", "whole module"],
)
def test_another_network_is_refused(stored, message, tmp_path):
    torch.save(stored[:4] if isinstance(stored, nn.Module) else stored, tmp_path / "net.pth")
    with pytest.raises(ConfigurationError, match=message):
        CycleGAN(tmp_path / "net.pth").load()


def test_a_checkpoint_that_torch_cannot_load_safely_is_refused_with_the_cause(tmp_path):
    path = tmp_path / "latest_net_G.pth"
    torch.save(make_generator().state_dict(), path, _use_new_zipfile_serialization=False)
    with pytest.raises(ConfigurationError, match=r"before PyTorch 1\.6"):
        CycleGAN(path).load()
