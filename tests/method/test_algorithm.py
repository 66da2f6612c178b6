"""The PGD loop against Algorithm 1 as the paper prints it."""

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL

from atfs_sdk import Protector
from atfs_sdk.extractors import Custom
from atfs_sdk.geometry.targets import create_target_image
from atfs_sdk.gradient.pgd import normalize_locally
from tests.models import image_to_tensor, make_tiny_extractor, make_tiny_module
from tests.support import compute_difference, make_portrait


def run_algorithm_1(x, target, extractors, weights, steps, epsilon=6 / 255):
    references = [phi(target).detach() for phi in extractors]
    delta = torch.zeros_like(x)
    for _ in range(steps):
        combined_gradient = 0
        for phi, reference, weight in zip(extractors, references, weights, strict=True):
            leaf = delta.clone().requires_grad_()
            (g,) = torch.autograd.grad((phi(x + leaf) - reference).square().sum(), leaf)
            combined_gradient = combined_gradient + weight * g / (g.norm() + 1e-8)
        delta = (delta - epsilon / 10 * combined_gradient.sign()).clamp(-epsilon, epsilon)
    return ((x + delta).clamp(0, 1) * 255).round()[0].permute(1, 2, 0).numpy()


def make_stripes(height, width):
    return (torch.arange(width) % 16 >= 8).float().expand(1, 3, height, width)


@pytest.fixture(scope="module")
def reference_output():
    vae = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").requires_grad_(False)
    encoders = [lambda x: vae.encode(x * 2 - 1).latent_dist.mode()]
    return run_algorithm_1(
        image_to_tensor(make_portrait(56, 40)), make_stripes(40, 56), encoders, [1], steps=4
    )


@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_each_back_end_agrees_on_the_real_sd_encoder(reference_output, backend):
    protector = Protector(
        preset="paper",
        steps=4,
        extractors=["sd"],
        backend=backend,
        precision="float32",
        device="cpu",
    )
    assert (
        compute_difference(protector.protect(make_portrait(56, 40)), reference_output) == 0
    ).mean() > 0.98
    assert (compute_difference(make_portrait(56, 40), reference_output) == 0).mean() < 0.5
    assert protector.warm_up().backend == backend


def test_the_paper_preset_is_100_weighted_steps():
    encoders = [lambda x, m=make_tiny_module(seed): m(x * 2 - 1) for seed in (0, 1)]  # noqa: B008
    expected = run_algorithm_1(
        image_to_tensor(make_portrait()), make_stripes(48, 64), encoders, [1, 3], steps=100
    )
    protector = Protector(
        preset="paper",
        extractors=[make_tiny_extractor(0), (make_tiny_extractor(1), 3)],
        device="cpu",
    )
    assert (compute_difference(protector.protect(make_portrait()), expected) == 0).mean() > 0.98
    assert protector.warm_up().steps == 100


@pytest.mark.parametrize("name", ["stripes", "moire", "busy"])
def test_patterns_have_full_contrast_and_the_same_scale_at_any_size(name):
    small, large = create_target_image(name, (33, 47)), create_target_image(name, (300, 500))
    assert np.array_equal(small, large[..., :33, :47])
    assert large.std() > 0.4


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_local_normalization_keeps_signs_and_zeros_and_limits_peaks(scale):
    gradient = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    gradient[..., :4, :4] *= 1e4
    gradient[..., 48:] = 0
    normalized = normalize_locally(gradient * scale)
    assert torch.equal(normalized.sign(), gradient.sign())
    assert normalized[..., 16:, :].square().sum() > 0.6


def test_each_target_gives_its_own_result():
    outputs = {
        Protector(preset="strong", steps=3, extractors=[make_tiny_extractor()], target=target)
        .protect(np.asarray(make_portrait()))
        .tobytes()
        for target in ["stripes", "moire", "busy", make_portrait(30, 90).convert("L")]
    }
    assert len(outputs) == 4


def measure_feature_change(aim, steps=12, **settings):
    """Return the features' distance from the clean ones, and their relative standard deviation."""
    module, photo = make_tiny_module(), make_portrait()
    protector = Protector(
        preset="strong", steps=steps, extractors=[make_tiny_extractor(aim=aim)], **settings
    )
    before, after = (
        module(image_to_tensor(image) * 2 - 1).detach()
        for image in (photo, protector.protect(photo))
    )
    return float((after - before).norm()), float(
        after.std((2, 3)).norm() / before.std((2, 3)).norm()
    )


def test_each_extractor_has_its_own_aim_until_a_target_is_named():
    (repelled, _), (_, drained) = measure_feature_change("repel"), measure_feature_change("drain")
    initial_distance, initial_variation = measure_feature_change("repel", steps=1)
    assert drained < 0.9 * initial_variation and repelled > 1.3 * initial_distance
    assert measure_feature_change("drain", target="busy") == measure_feature_change(
        "repel", target="busy"
    )


@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_drain_preserves_a_channels_mean(backend):
    module = torch.nn.Conv2d(3, 1, 1)
    module.weight.data[:], module.bias.data[:] = 1, 100
    extractors, photo = [Custom(module, aim="drain")], make_portrait().point(lambda v: 20 + v * 0.8)
    protector = Protector(preset="strong", extractors=extractors, masking=False, backend=backend)
    before, after = (
        np.asarray(image, float).mean(2) for image in (photo, protector.protect(photo))
    )
    assert after.std() < before.std() - 3 and abs(after.mean() - before.mean()) < 1.5


def test_a_pooled_feature_is_drained_toward_zero_and_not_toward_itself():
    extractors = [Custom(torch.nn.AdaptiveAvgPool2d(1), aim="drain", input_range=(0, 1))]
    photo = make_portrait().point(lambda level: 20 + level * 0.8)
    output = Protector(preset="strong", extractors=extractors, masking=False).protect(photo)
    assert np.mean(output) < np.mean(photo) - 5


def test_an_aim_never_depends_on_a_name():
    outputs = {
        Protector(preset="strong", steps=3, extractors=[make_tiny_extractor(name=name)])
        .protect(make_portrait())
        .tobytes()
        for name in ("sd", "mine")
    }
    assert len(outputs) == 1
