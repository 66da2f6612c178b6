import copy
from functools import partial

import pytest
import torch
from diffusers.models.downsampling import Downsample2D
from diffusers.models.resnet import ResnetBlock2D
from torch import nn

from atfs_sdk.extractors import NAMED
from atfs_sdk.gradient.backends.pytorch import TorchBackend
from atfs_sdk.gradient.cpu_kernels import replacement, winograd
from atfs_sdk.gradient.encoder import Encoder
from tests.models import image_to_tensor
from tests.support import make_portrait


def assert_same_output_and_gradient(plain, fast, x, error=1e-4):
    outputs = plain(x.requires_grad_()), fast(x)
    upstream = torch.randn_like(outputs[0])
    for expected, actual in (outputs, [torch.autograd.grad(y, x, upstream)[0] for y in outputs]):
        torch.testing.assert_close(
            actual, expected, atol=error * float(expected.detach().abs().max()), rtol=0
        )


def replace_layer(layer):
    holder = nn.Sequential(copy.deepcopy(layer))
    replacement.replace_with_cpu_kernels(holder)
    assert type(holder[0]) is not type(layer)
    return holder


@pytest.mark.parametrize("size", [(1, 3, 3), (2, 7, 13), (1, 45, 38), (3, 16, 33)])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("large_tiles", [True, False])
def test_winograd_equals_a_convolution_forward_and_backward(size, stride, large_tiles, monkeypatch):
    monkeypatch.setattr(winograd, "_TILES_PER_STRIP", 7)
    monkeypatch.setattr(winograd, "_MAX_CHANNEL_PAIRS_FOR_LARGE_TILES", 10**6 * large_tiles)
    torch.manual_seed(0)
    conv = nn.Conv2d(64, 80, 3, stride, 2 - stride, bias=large_tiles).requires_grad_(False)
    assert_same_output_and_gradient(conv, replace_layer(conv), torch.randn(size[0], 64, *size[1:]))


@pytest.mark.parametrize("size", [(2, 2), (9, 16), (18, 7)])
@pytest.mark.parametrize(
    ("channels", "make_block"),
    [
        (3, lambda: nn.Conv2d(3, 64, 3, padding=1)),
        (64, lambda: Downsample2D(64, use_conv=True, padding=0, name="op")),
        (64, lambda: ResnetBlock2D(in_channels=64, temb_channels=None)),
        (64, lambda: ResnetBlock2D(in_channels=64, out_channels=96, temb_channels=None)),
    ],
)
def test_each_replaced_block_equals_the_original_forward_and_backward(channels, make_block, size):
    torch.manual_seed(0)
    block = make_block().requires_grad_(False)
    plain = partial(block, temb=None) if isinstance(block, ResnetBlock2D) else block
    assert_same_output_and_gradient(plain, replace_layer(block), torch.randn(2, channels, *size))


class Viewing(nn.Sequential):
    def forward(self, x):
        return super().forward(x).view(len(x), -1)


def test_a_module_may_overwrite_and_view_what_a_replaced_layer_gives():
    convolutions = nn.Conv2d(3, 64, 3, padding=1), nn.Conv2d(64, 64, 3, padding=1)
    plain = Viewing(*convolutions, nn.SiLU(inplace=True)).requires_grad_(False)
    fast = copy.deepcopy(plain)
    replacement.replace_with_cpu_kernels(fast)
    assert_same_output_and_gradient(plain, fast, torch.randn(1, 3, 9, 12))


def test_a_first_call_in_inference_mode_does_not_break_later_gradients():
    conv = nn.Conv2d(64, 64, 3, padding=1).requires_grad_(False)
    fast, x = replace_layer(conv), torch.randn(1, 64, 11, 23)
    with torch.inference_mode():
        fast(x)
    assert_same_output_and_gradient(conv, fast, x)


@pytest.mark.parametrize("side", [5, 21])
def test_in_bfloat16_it_is_within_three_percent_forward_and_backward(side):
    torch.manual_seed(0)
    conv = nn.Conv2d(64, 256, 3, padding=1).requires_grad_(False)
    x = torch.randn(1, 64, side, side, requires_grad=True)
    upstream = torch.randn(1, 256, side, side)
    outputs = conv(x), winograd.WinogradConv(conv, torch.bfloat16)(x.bfloat16()).float()
    for expected, actual in (outputs, [torch.autograd.grad(y, x, upstream)[0] for y in outputs]):
        assert (actual - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
def test_the_fused_norm_equals_its_two_layers_forward_and_backward(dtype, error):
    torch.manual_seed(0)
    norm = nn.GroupNorm(4, 12).requires_grad_(False)
    norm.weight.normal_(), norm.bias.normal_()
    x = (torch.randn(2, 12, 5, 7) * torch.rand(2, 12, 1, 1) + 1).requires_grad_()
    outputs = nn.SiLU()(norm(x)), replacement.NormSilu(norm)(x.to(dtype)).float()
    upstream = torch.randn_like(x) + 1
    for expected, actual in (outputs, [torch.autograd.grad(y, x, upstream)[0] for y in outputs]):
        assert (actual - expected).norm() < error * expected.norm()


@pytest.mark.parametrize(
    "options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}]
)
def test_unsupported_convolutions_are_not_replaced(options):
    module = nn.Sequential(
        nn.Conv2d(64, 64, 3, padding=1, **options), nn.Conv2d(64, 64, 3, padding=1)
    )
    replacement.replace_with_cpu_kernels(module)
    assert [type(layer) for layer in module] == [nn.Conv2d, winograd.WinogradConv]


@pytest.mark.parametrize("name", ["sd", "sdxl"])
def test_the_faster_paths_follow_the_real_encoders_gradient(name):
    encoder, pixels = Encoder(NAMED[name]), image_to_tensor(make_portrait(64, 56))

    def compute_gradient(pixels, precision, exact):
        backend = TorchBackend(copy.deepcopy(encoder), torch.device("cpu"), precision, exact)
        return backend.compute_gradient(pixels, torch.zeros(1))[1].flatten()

    expected = compute_gradient(pixels, "float32", True)
    assert (compute_gradient(pixels, "float32", False) - expected).norm() < 0.02 * expected.norm()
    corner = pixels[..., :16, :16].contiguous()  # Emulated bfloat16 is slow.
    pair = compute_gradient(corner, "bfloat16", False), compute_gradient(corner, "float32", True)
    assert torch.cosine_similarity(*pair, dim=0) > 0.8


def test_the_fused_norm_takes_a_map_in_any_layout():
    norm, x = nn.GroupNorm(4, 12).requires_grad_(False), torch.randn(1, 5, 7, 12)
    last = x.permute(0, 3, 1, 2)
    after_attention = last.as_strided(last.shape, (12, *last.stride()[1:]))
    for layout in (last, after_attention, last.contiguous(), last[..., 1:], last.transpose(2, 3)):
        torch.testing.assert_close(
            replacement.NormSilu(norm)(layout), nn.SiLU()(norm(layout.contiguous()))
        )


def test_the_fused_norm_is_precise_on_a_large_input_with_a_large_mean():
    torch.manual_seed(0)
    norm, x = nn.GroupNorm(2, 8).requires_grad_(False), torch.randn(1, 8, 512, 512) + 50
    actual, expected = replacement.NormSilu(norm)(x), nn.SiLU()(norm.double()(x.double()))
    assert (actual - expected).norm() < 1e-4 * expected.norm()
