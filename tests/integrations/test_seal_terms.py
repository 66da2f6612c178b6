"""A seal excuses only an output that is at least as strong as the gate's own."""

import io
from dataclasses import replace

import pytest
import torch

from atfs_sdk import Protector, Size, Upload
from atfs_sdk.extractors import Custom
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.integrations.seals.terms import SealTerms
from atfs_sdk.testing import FakeProtector
from tests.support import ROOT, encode_image, make_portrait

STORED = ROOT / "tests" / "stored"
OTHER_GENERATORS = [
    {"target": "stripes"},
    {"masking": False},
    {"survive_jpeg": 90},
    {"network": STORED / "training" / "format-1.safetensors"},
]


def make_sealed_file(protector, data, size=None):
    return Gate(protector, secret="stored").protect_sizes(data, [size])[0].data


def is_accepted(data, protector):
    return (
        Gate(protector, secret="stored").process_upload(io.BytesIO(data), Upload()).report is None
    )


def make_fast(**settings):
    return Protector(preset="fast", **settings)


def make_strong(steps=2, seed=0, **settings):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        extractor = Custom(torch.nn.Conv2d(3, 4, 3, stride=8), side=64)
    return Protector(**{"preset": "strong"} | settings, steps=steps, extractors=[extractor])


@pytest.mark.parametrize("settings", OTHER_GENERATORS, ids=lambda settings: next(iter(settings)))
def test_another_generator_setting_is_never_accepted(png, settings):
    default, other = make_fast(), make_fast(**settings)
    default_output, other_output = make_sealed_file(default, png), make_sealed_file(other, png)
    assert is_accepted(default_output, default) and is_accepted(other_output, other)
    assert not is_accepted(default_output, other) and not is_accepted(other_output, default)
    for version in (1, 2):
        assert not is_accepted((STORED / f"seal-{version}" / "photo.png").read_bytes(), other)


def test_steps_count_only_against_the_same_preset_and_extractors(png):
    output = make_sealed_file(make_strong(), png)
    assert is_accepted(output, make_strong()) and is_accepted(output, make_fast())
    assert is_accepted(output, make_strong(steps=1, epsilon=5 / 255))
    for stricter in (make_strong(steps=3), make_strong(seed=1), make_strong(preset="paper")):
        assert not is_accepted(output, stricter)
    assert not is_accepted(make_sealed_file(make_strong(preset="paper"), png), make_fast())
    for weaker in (
        make_sealed_file(make_fast(), png),
        (STORED / "seal-2" / "photo.png").read_bytes(),
    ):
        assert not is_accepted(weaker, make_strong())


def test_a_setup_without_identifiers_matches_only_itself():
    default = make_fast().warm_up()
    unidentified = SealTerms.from_setup(replace(default, generator_id=""))
    assert unidentified.is_at_least_as_strong(unidentified)
    assert not unidentified.is_at_least_as_strong(SealTerms.from_setup(default))
    with_steps = SealTerms.from_setup(replace(default, preset="identity", steps=1))
    assert not SealTerms.from_setup(make_strong(steps=40).warm_up()).is_at_least_as_strong(
        with_steps
    )


def test_a_fake_output_passes_no_real_gate(png):
    fake, real = FakeProtector(), make_fast()
    assert not is_accepted(make_sealed_file(fake, png), real)
    assert not is_accepted(Gate(real, secret="stored").seal(fake.protect_file(png)), real)
    assert not is_accepted(make_sealed_file(fake, png), FakeProtector(preset="strong"))


def test_a_low_quality_size_passes_only_where_that_quality_is_requested():
    protector, jpeg = make_fast(), encode_image(make_portrait(200, 200), "JPEG", quality=95)
    gate, low, high = (
        Gate(protector, secret="stored"),
        Size(200, 200, quality=70),
        Size(99, 99, quality=90),
    )
    output = make_sealed_file(protector, jpeg, low)
    assert not is_accepted(output, protector) and make_sealed_file(protector, output, low) == output
    assert not is_accepted(gate.seal(protector.protect_sizes(jpeg, [low])[0]), protector)
    assert is_accepted(make_sealed_file(protector, jpeg, high), protector)
    at_90 = make_fast(quality=90)
    assert not is_accepted(make_sealed_file(at_90, jpeg, low), at_90)
