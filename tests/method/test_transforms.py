import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from atfs_sdk import Protector
from atfs_sdk.geometry.projection import apply_perturbation
from atfs_sdk.geometry.shapes import (
    Box,
    compute_editor_shape,
    split_into_sections,
    split_into_tiles,
)
from atfs_sdk.geometry.targets import create_target_image
from atfs_sdk.geometry.working_image import ResolutionPolicy, WorkingImage
from atfs_sdk.gradient import losses
from atfs_sdk.gradient.jpeg import apply_jpeg
from atfs_sdk.gradient.resample import Resample
from atfs_sdk.gradient.transforms import TransformSampler
from tests.models import image_to_tensor, make_tiny_extractor, make_tiny_module
from tests.support import decode_image, encode_image, make_portrait

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("size", "side", "expected"),
    [
        ((3024, 4032), 512, (512, 680)),
        ((3024, 4032), 1024, (1024, 1360)),
        ((301, 403), 512, (296, 400)),
        ((1, 1), 512, (8, 8)),
    ],
)
def test_editor_shapes(size, side, expected):
    assert compute_editor_shape(size, side, 8) == expected


@pytest.mark.parametrize("box", [None, Box(20, 31, 90, 100)])
@pytest.mark.parametrize("interpolates", [False, True])
def test_an_input_transform_predicts_the_editors_input(box, interpolates):
    image = Image.new("RGB", (177, 131), (128, 128, 128))
    working_image = WorkingImage(image, ResolutionPolicy(64, 8, 1.5, interpolates), masking=False)
    perturbation = (
        np.random.default_rng(0).integers(-4, 5, working_image.pixels.shape).astype(np.float32)
    )
    image = apply_perturbation(image, working_image, perturbation / 6, 6)
    if box:
        image = image.crop((box.left, box.top, box.left + box.width, box.top + box.height))
    expected = image_to_tensor(image.resize((56, 48), Image.Resampling.LANCZOS)) * 255 - 128
    predicted = (
        TransformSampler.from_working_image(working_image, CPU)
        .create_transform((48, 56), box)
        .resample(torch.from_numpy(perturbation))
    )
    assert (expected - predicted).abs().max() < 1.4 < expected.std()


def test_the_transpose_is_the_gradient():
    resample = Resample((20, 30), (41, 67), (16, 24), CPU)
    x, y = torch.rand(1, 3, 20, 30, requires_grad=True), torch.rand(1, 3, 16, 24)
    torch.testing.assert_close(
        resample.apply_transpose(y), torch.autograd.grad(resample(x), x, y)[0]
    )


@given(
    st.integers(1, 200),
    st.integers(1, 200),
    st.integers(10_000, 500_000),
    st.sampled_from([None, 256]),
)
def test_tiles_cover_an_input_within_the_limits(rows, columns, max_pixels, max_side):
    covered = torch.zeros(rows * 8, columns * 8)
    for box in split_into_tiles((rows * 8, columns * 8), max_pixels, 8, max_side):
        assert box.crop(covered).shape == (box.height, box.width)
        assert box.height * box.width <= max_pixels and max(box[2:]) <= (max_side or 1600)
        assert not any(length % 8 for length in box)
        box.crop(covered).fill_(1)
    assert covered.all()


@pytest.mark.parametrize(
    ("size", "count"),
    [((9000, 13000), 1), ((3800, 16000), 1), ((500, 60000), 5), ((400_000, 1), 3)],
)
def test_only_extreme_shapes_are_cut_into_sections(size, count):
    covered = np.zeros(size, np.uint8)
    sections = list(
        split_into_sections(size, ResolutionPolicy(1024, 8, 1.5, False).get_working_shape(size))
    )
    for section in sections:
        section.crop(covered)[...] += 1
    assert len(sections) == count and (covered == 1).all()


@pytest.mark.parametrize(("width", "height"), [(403, 301), (70, 67), (900, 70)])
def test_the_loss_falls_at_the_size_an_editor_uses(width, height, monkeypatch):
    monkeypatch.setattr(losses, "_CPU_MAX_TILE_PIXELS", 6000)
    photo = make_portrait(width, height)
    module = make_tiny_module()
    size = compute_editor_shape((height, width), 64, 8)

    def compute_loss(image):
        pixels = image_to_tensor(image.resize(size[::-1], Image.Resampling.LANCZOS))
        return (
            (
                module(pixels * 2 - 1)
                - module(torch.tensor(create_target_image("stripes", size)) * 2 - 1)
            )
            .square()
            .mean((0, 1, 2))
        )

    output = Protector(preset="paper", steps=12, extractors=[make_tiny_extractor(side=64)]).protect(
        photo
    )
    assert output.size == photo.size
    assert (
        compute_loss(output) < 0.97 * compute_loss(photo)
    ).all()  # in every column, so in every tile


def test_apply_jpeg_is_a_real_save_whose_gradient_favors_retained_frequencies():
    photo = image_to_tensor(make_portrait(50, 37)).requires_grad_()
    output = apply_jpeg(photo, 75)
    assert torch.equal(
        output,
        image_to_tensor(decode_image(encode_image(make_portrait(50, 37), "JPEG", quality=75))),
    )
    fine = (torch.arange(37)[:, None] + torch.arange(50)) % 2 * 2.0 - 1
    coarse, checks = (
        torch.autograd.grad(output, photo, pattern.expand_as(photo), retain_graph=True)[0]
        .abs()
        .mean()
        for pattern in (torch.ones(1), fine)
    )
    assert coarse > 0.9 and checks < 0.2
