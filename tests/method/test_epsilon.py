import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from torch import nn

from atfs_sdk import ConfigurationError, ProtectionFailed, Protector
from atfs_sdk.extractors import Custom
from atfs_sdk.geometry.projection import apply_perturbation
from atfs_sdk.geometry.texture_mask import compute_peak_limit, compute_texture_mask
from atfs_sdk.geometry.working_image import ResolutionPolicy, WorkingImage
from tests.models import make_tiny_extractor, make_tiny_module
from tests.support import compute_difference, make_portrait


class Scaled(nn.Module):
    """Multiplies the features by `forward`, and only their gradient by `backward`."""

    def __init__(self, forward=1.0, backward=1.0, seed=0):
        super().__init__()
        self.inner, self.factors = make_tiny_module(seed), (forward, backward)

    def forward(self, x):
        features = self.inner(x) * self.factors[0]
        if features.requires_grad:
            features.register_hook(lambda gradient: gradient * self.factors[1])
        return features


images = arrays(
    np.uint8, st.tuples(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3]))
)
presets = st.sampled_from(["paper", "strong"])
gradient_factors = st.sampled_from([1.0, -1.0, 1e-30, 1e30])
extractor_weights = st.sampled_from([1, 0.25, 1e-300, 1e300])


@settings(max_examples=100)
@given(
    images,
    presets,
    st.floats(1 / 255, 0.99) | st.floats(1 / 255, 0.05),
    st.integers(6, 12),
    st.lists(st.tuples(gradient_factors, extractor_weights), min_size=1, max_size=2),
)
def test_every_valid_call_stays_within_epsilon(image, preset, epsilon, steps, gradients):
    # Opposite gradients of equal weight cancel, which is an error and not a valid call.
    assume(sum(math.copysign(weight, factor) for factor, weight in gradients))
    before = image.copy()
    extractors = [
        (Custom(Scaled(backward=factor), name=str(index), side=16), weight)
        for index, (factor, weight) in enumerate(gradients)
    ]
    # A tiny black image can equal the default target, and then has no gradient.
    options = {"epsilon": epsilon, "steps": steps, "extractors": extractors, "target": "busy"}
    protector = Protector(preset=preset, **options)
    output = protector.protect(image)
    assert output.shape == image.shape and output.dtype == np.uint8
    assert 0 < compute_difference(image, output).max() <= math.floor(255 * epsilon + 1e-9)
    assert np.array_equal(image, before)


@pytest.mark.parametrize("preset", ["paper", "strong"])
@pytest.mark.parametrize(
    ("epsilon", "steps", "weight"),
    [
        *((epsilon, 6, 1) for epsilon in (0, 0.99 / 255, 1, 1.1)),
        (6 / 255, 0, 1),
        *((6 / 255, 6, weight) for weight in (0, -1, math.nan)),
    ],
)
def test_an_invalid_epsilon_step_count_or_weight_is_refused(preset, epsilon, steps, weight):
    with pytest.raises(ConfigurationError):
        Protector(
            preset=preset,
            epsilon=epsilon,
            steps=steps,
            extractors=[(make_tiny_extractor(), weight)],
        )


@settings(max_examples=150)
@given(images, st.sampled_from(["paper", "strong", "fast"]), st.integers(1, 32), st.integers(6, 9))
def test_valid_settings_always_change_the_image(image, preset, levels, steps):
    pgd_options = (
        {}
        if preset == "fast"
        else {"steps": steps, "extractors": [make_tiny_extractor()], "target": "busy"}
    )
    output = Protector(preset=preset, epsilon=levels / 255, **pgd_options).protect(image)
    assert 0 < compute_difference(image, output).max() <= levels


@settings(max_examples=25)
@given(presets, st.integers(-20, 20))
def test_scaling_one_extractor_by_a_power_of_two_changes_nothing(preset, power):
    def protect(factor):
        extractors = [Custom(Scaled(factor)), make_tiny_extractor(1)]
        return Protector(preset=preset, steps=6, extractors=extractors).protect(image)

    image = np.asarray(make_portrait(40, 32))
    assert np.array_equal(protect(1.0), protect(2.0**power))


@pytest.mark.parametrize("factor", [0.0, math.inf, math.nan])
def test_one_zero_or_nonfinite_gradient_fails_the_call_and_is_named(factor):
    extractors = [make_tiny_extractor(), Custom(Scaled(backward=factor), name="broken")]
    with pytest.raises(ProtectionFailed, match=r"'broken' is zero or not finite.*float32"):
        Protector(preset="strong", steps=2, extractors=extractors).protect(make_portrait())


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_a_tiny_or_huge_gradient_still_protects(factor):
    protector = Protector(preset="strong", steps=4, extractors=[Custom(Scaled(backward=factor))])
    assert compute_difference(protector.protect(make_portrait()), make_portrait()).max() == 6


@given(
    st.integers(1, 200),
    st.integers(1, 200),
    st.sampled_from(["L", "RGB"]),
    st.booleans(),
    st.integers(1, 127),
    st.sampled_from([0.5, 1, 1e9]),
)
def test_epsilon_is_enforced_independently_of_the_optimizer(
    width, height, mode, interpolates, levels, size
):
    image = make_portrait(width, height).convert(mode)
    working_image = WorkingImage(image, ResolutionPolicy(64, 8, 1.1, interpolates), masking=False)
    perturbation = np.random.default_rng(0).choice([-size, size], working_image.pixels.shape)
    difference = compute_difference(
        image, apply_perturbation(image, working_image, perturbation, levels)
    )
    assert difference.max() <= levels and (
        size < 1 or difference.size < 99 or difference.max() == levels
    )


def test_black_and_white_do_not_wrap_and_a_perturbation_must_be_finite():
    image = Image.fromarray(np.array([[0, 100, 100, 255]], np.uint8))
    working_image = WorkingImage(image, ResolutionPolicy(64, 8, 1.5, False), masking=False)
    perturbation = np.array([-9.0, -9, 9, 9]).reshape(1, 1, 1, 4)
    assert list(apply_perturbation(image, working_image, perturbation, 6).tobytes()) == [
        0,
        94,
        106,
        255,
    ]
    with pytest.raises(ProtectionFailed):
        apply_perturbation(image, working_image, perturbation * math.nan, 6)


@settings(max_examples=40)
@given(st.integers(24, 90), st.integers(20, 235), st.sampled_from([0, 3]), st.integers(3, 16))
def test_the_mask_bounds_every_pixel_and_attenuates_smooth_areas(side, shade, steps, levels):
    image = np.array(make_portrait(side + 48, side))
    image[:, :48] = shade
    pgd_options = (
        {"preset": "strong", "steps": steps, "extractors": [make_tiny_extractor()]} if steps else {}
    )
    masked, unmasked = (
        compute_difference(
            Protector(epsilon=levels / 255, masking=masking, **pgd_options).protect(image), image
        )
        for masking in (True, False)
    )
    limit = (
        compute_peak_limit(compute_texture_mask(Image.fromarray(image)))[0, 0, ..., None] * levels
    )
    assert (masked <= limit + 0.51).all() and unmasked.max() == levels
    masked_rms, unmasked_rms = (
        np.sqrt(np.square(difference[:, :32]).mean()) / levels for difference in (masked, unmasked)
    )
    # Luma is limited to half of epsilon. The eye sees less of chroma, so that may be larger.
    assert 0.5 * min(shade / 255, 0.5) < masked_rms < 0.65 and unmasked_rms > 1.2 * masked_rms


@pytest.mark.parametrize(("levels", "min_fraction"), [(1, 0.1), (2, 0.3), (3, 0.3), (6, 0.3)])
def test_a_small_epsilon_does_not_round_a_dark_images_perturbation_away(levels, min_fraction):
    image = np.full((64, 64, 3), 30, np.uint8)
    output = Protector(preset="fast", epsilon=levels / 255).protect(image)
    assert (output != image).mean() > min_fraction


def test_paper_never_masks():
    masked, unmasked = (
        Protector(
            preset="paper", steps=12, extractors=[make_tiny_extractor()], masking=masking
        ).protect(make_portrait())
        for masking in (True, False)
    )
    assert masked.tobytes() == unmasked.tobytes()


@pytest.mark.parametrize("size", [(2400, 1800), (2401, 1799)])
def test_a_large_photo_gets_nearly_the_lanczos_enlargement(size):
    image = Image.new("L", size, 128)
    working_image = WorkingImage(image, ResolutionPolicy(256, 8, 1.1, True), masking=False)
    perturbation = (
        np.random.default_rng(0)
        .uniform(-0.6, 0.6, (1, 1, *working_image.working_shape))
        .astype("f")
    )
    expected = np.asarray(
        Image.fromarray(perturbation[0, 0] * 6).resize(size, Image.Resampling.LANCZOS)
    )
    actual = np.asarray(apply_perturbation(image, working_image, perturbation, 6), int) - 128
    assert np.abs(actual).max() <= 6 and np.abs(actual - expected).mean() < 0.4
