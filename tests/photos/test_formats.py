"""Input and output formats."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, ImageSequence

from atfs_sdk import BadImage, ConfigurationError, Protector
from atfs_sdk.testing import FakeProtector
from tests.photos.builders import load_image
from tests.photos.grain import GrainProtector, measure_retention
from tests.support import ROOT, compute_difference, decode_image, encode_image, make_portrait

PROTECTOR = GrainProtector()
# Made for these tests from scikit-image's public-domain astronaut: 64x48 once upright.
HEIC = ROOT / "tests" / "photos" / "turned.heic"


def add_alpha(image):
    image = image.copy()
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    return image


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_the_output_keeps_the_input_format_and_retains_the_perturbation(format, mode):
    data = encode_image(make_portrait(96, 64).convert(mode), format)
    protector = Protector(preset="fast")
    result, original = protector.protect_file(data), decode_image(data)
    output = decode_image(result.data)
    assert result.format == output.format == format
    assert output.size == original.size
    output = output.convert(original.mode) if format == "AVIF" else output
    assert output.mode == original.mode
    assert measure_retention(original, protector.protect(original), output) >= (
        0.3 if format == "WEBP" else 0.5
    )
    if mode == "L":
        assert np.ptp(np.asarray(output.convert("RGB")), axis=2).max() <= 2


def test_heic_is_oriented_once_and_written_as_jpeg():
    result = PROTECTOR.protect_file(HEIC)
    output = decode_image(result.data)
    assert output.format == "JPEG" and "HEIC" in result.report.notes[-1]
    assert compute_difference(output, make_portrait()).mean() < 9 and not output.getexif()


def test_a_gif_stays_a_gif_only_if_it_is_gray():
    for mode, format in [("RGB", "PNG"), ("L", "GIF")]:
        data = encode_image(make_portrait().convert(mode), "GIF")
        result = PROTECTOR.protect_file(data)
        assert result.format == format and bool(result.report.notes) == (format == "PNG")
        assert (
            compute_difference(*(decode_image(d).convert("RGB") for d in (data, result.data))).max()
            == 6
        )


@pytest.mark.parametrize("format", ["PNG", "WEBP", "AVIF", "TIFF"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_alpha_is_unchanged(format, mode):
    data = encode_image(add_alpha(make_portrait().convert(mode)), format)
    output = decode_image(PROTECTOR.protect(data))
    assert output.format == format
    assert np.array_equal(output.getchannel("A"), decode_image(data).getchannel("A"))


def test_a_named_format_is_used_or_refused():
    clear = add_alpha(make_portrait())
    result = Protector(preset="fast", output_format="jpeg").protect_file(encode_image(clear, "PNG"))
    white = Image.alpha_composite(Image.new("RGBA", clear.size, "white"), clear).convert("RGB")
    assert (
        compute_difference(decode_image(result.data), white).mean() < 7
        and "white" in result.report.notes[0]
    )
    with pytest.raises(BadImage, match="animation"):
        Protector(output_format="JPEG").protect(make_animation("GIF"))
    with pytest.raises(ConfigurationError, match="protect_file"):
        Protector(output_format="JPEG").protect(make_portrait())


@settings(max_examples=120)
@given(
    st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA"]),
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(1, 8),
    st.sampled_from(["PNG", "TIFF", "WEBP", "JPEG", "AVIF"]),
    st.booleans(),
)
def test_any_mode_size_and_orientation_gives_an_upright_output(
    mode, width, height, orientation, format, as_image
):
    exif = Image.Exif()
    exif[274] = orientation
    mode = "RGB" if format == "JPEG" else mode
    data = encode_image(make_portrait(width, height).convert(mode), format, exif=exif)
    output = (
        PROTECTOR.protect(load_image(data)) if as_image else decode_image(PROTECTOR.protect(data))
    )
    upright = ImageOps.exif_transpose(decode_image(data))
    assert output.size == upright.size and 274 not in output.getexif()
    change = compute_difference(output.convert("RGB"), upright.convert("RGB"))
    assert change.any()
    if as_image or format in ("PNG", "TIFF"):
        assert change.max() <= 6
    else:
        assert change.max() == PROTECTOR.protect_file(data).report.largest_change
    assert compute_difference(output.convert("L"), upright.convert("L")).mean() < 8


@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (20_000, 40)])
@pytest.mark.parametrize("color", ["white", "black"])
def test_extreme_shapes(size, color):
    photo = Image.new("RGB", size, color)
    assert (
        0
        < compute_difference(
            decode_image(Protector().protect(encode_image(photo, "PNG"))), photo
        ).max()
        <= 6
    )


def make_animation(format, **options):
    first, *rest = (make_portrait(48, 48).rotate(angle) for angle in (0, 90, 180))
    return encode_image(
        first, format, save_all=True, append_images=rest, duration=[40, 250, 70], **options
    )


def list_frames(image):
    return [
        (frame.convert("RGB"), frame.info["duration"]) for frame in ImageSequence.Iterator(image)
    ]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF"])
@pytest.mark.parametrize("as_image", [False, True])
def test_every_frame_is_protected_with_its_timing(format, as_image):
    data = make_animation(format)
    output = (
        PROTECTOR.protect(load_image(data)) if as_image else decode_image(PROTECTOR.protect(data))
    )
    for (before, _), (after, duration), expected in zip(
        list_frames(decode_image(data)), list_frames(output), [40, 250, 70], strict=True
    ):
        assert duration == expected and 2 < compute_difference(before, after).mean() < 7


@pytest.mark.parametrize(
    ("format", "loop", "loop_count"),
    [("GIF", None, 1), ("GIF", 0, 0), ("GIF", 2, 3), ("PNG", 2, 2), ("WEBP", 3, 3)],
)
def test_an_animation_keeps_its_loop_count(format, loop, loop_count):
    data = make_animation(format, **({} if loop is None else {"loop": loop}))
    assert decode_image(PROTECTOR.protect(data)).info["loop"] == loop_count


def test_repeated_frames_are_merged_and_a_hidden_still_is_dropped():
    first_image, second_image = make_portrait(), ImageOps.mirror(make_portrait())
    options = {
        "append_images": [second_image, first_image],
        "duration": [100, 50],
        "default_image": True,
    }
    output = list_frames(
        decode_image(
            PROTECTOR.protect(encode_image(first_image.rotate(90), "PNG", save_all=True, **options))
        )
    )
    assert [duration for _, duration in output] == [100, 50] and compute_difference(
        output[0][0], second_image
    ).max() == 6
    repeated = encode_image(
        first_image,
        "AVIF",
        save_all=True,
        append_images=[first_image, second_image],
        duration=30,
        quality=100,
    )
    assert [
        duration for _, duration in list_frames(decode_image(FakeProtector().protect(repeated)))
    ] == [
        60,
        30,
    ]


def test_every_page_of_a_tiff_is_protected_and_previews_are_dropped():
    pages, preview = (
        [make_portrait(40, 30), make_portrait(20, 50).convert("L")],
        make_portrait(8, 6),
    )
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    data = encode_image(pages[0], "TIFF", save_all=True, append_images=[preview, pages[1]])
    for output in (decode_image(PROTECTOR.protect(data)), PROTECTOR.protect(load_image(data))):
        changes = [
            compute_difference(pages[i], page).max()
            for i, page in enumerate(ImageSequence.Iterator(output))
        ]
        assert changes == [6, 6]


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF"])
def test_a_returned_image_saves_with_the_sdks_settings_by_default(format, tmp_path):
    image = PROTECTOR.protect(make_portrait(96, 64))
    plain = Image.fromarray(np.asarray(image))
    image.save(path := tmp_path / f"a.{format.lower()}")
    assert path.read_bytes() == encode_image(image, format)
    actual, pillow_default = Image.open(path), decode_image(encode_image(plain, format))
    assert measure_retention(make_portrait(96, 64), image, actual) > measure_retention(
        make_portrait(96, 64), image, pillow_default
    )
    assert encode_image(image, format, quality=40) == encode_image(plain, format, quality=40)


def test_a_copy_crop_or_conversion_saves_with_the_same_quality():
    image = PROTECTOR.protect(add_alpha(make_portrait()))
    expected = decode_image(encode_image(PROTECTOR.protect(make_portrait()), "JPEG")).quantization
    assert expected != decode_image(encode_image(make_portrait(), "JPEG")).quantization
    rgb = image.convert("RGB")
    for derived in (rgb, rgb.copy(), rgb.crop((8, 8, 40, 40)), ImageOps.exif_transpose(rgb)):
        assert decode_image(encode_image(derived, "JPEG")).quantization == expected
