"""Outputs are small enough to serve, still hold the protection, and are reported as they are."""

import copy
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from atfs_sdk import BadImage, ConfigurationError, Size
from atfs_sdk.photos import quality
from atfs_sdk.photos.decode import decode_file
from atfs_sdk.photos.encode import encode_photo
from atfs_sdk.photos.limits import Limits
from atfs_sdk.photos.output import convert_for_format
from atfs_sdk.photos.retention import MIN_RETENTION
from atfs_sdk.testing import FakeProtector
from tests.photos.grain import GrainProtector, measure_retention
from tests.support import compute_difference, decode_image, encode_image, make_portrait

PROTECTOR = GrainProtector()


def make_noisy_photo(width, height):
    """With a sensor's noise, which an enlarged image lacks."""
    noise = np.random.default_rng(0).integers(-4, 5, (height, width, 1))
    return Image.fromarray(
        (np.asarray(make_portrait(width, height)) + noise).clip(0, 255).astype("u1")
    )


def get_jpeg_quality(jpeg):
    tables = decode_image(jpeg).quantization
    plain = (encode_image(make_portrait(8, 8), "JPEG", quality=q) for q in range(1, 101))
    return 1 + [decode_image(candidate).quantization for candidate in plain].index(tables)


@pytest.mark.parametrize(("side", "limit"), [(400, 2.5), (1080, 2.5), (1308, 2), (1600, 1.5)])
def test_a_jpeg_gets_the_highest_quality_within_its_growth(side, limit):
    data = encode_image(make_noisy_photo(side * 5 // 4, side), "JPEG", quality=85)
    result = PROTECTOR.protect_file(data)
    assert len(result.data) <= limit * len(data) and result.report.notes == ()
    selected_format = get_jpeg_quality(result.data)
    if selected_format < quality.MAX_JPEG_QUALITY:
        assert len(GrainProtector(quality=selected_format + 1).protect(data)) > 0.95 * limit * len(
            data
        )


def test_the_limits_are_continuous_in_the_image_size():
    sizes = [(side, 4000) for side in range(100, 4000, 8)]
    assert np.abs(np.diff([quality.get_max_jpeg_growth(size) for size in sizes])).max() < 0.02
    assert np.abs(np.diff([quality.get_min_quality(size) for size in sizes])).max() <= 1


def test_retention_has_priority_over_file_size_and_is_reported():
    data = encode_image(make_portrait(300, 300), "JPEG", quality=10)
    result = PROTECTOR.protect_file(data)
    assert get_jpeg_quality(result.data) >= 80 and "The file grew" in result.report.notes[0]


@pytest.mark.parametrize("format", ["JPEG", "AVIF"])
def test_a_perturbation_that_the_default_quality_would_lose_gets_a_higher_quality(format):
    data, fake = encode_image(make_portrait(200, 150), format), FakeProtector()
    original, protected = decode_image(data), fake.protect(decode_image(data))
    assert (
        measure_retention(original, protected, decode_image(encode_image(protected, format))) < 0.5
    )
    assert measure_retention(original, protected, decode_image(fake.protect(data))) >= 0.5


def test_pgd_steps_get_a_higher_quality():
    class Refining(FakeProtector):
        def warm_up(self):
            return replace(super().warm_up(), steps=40)

    data = encode_image(make_portrait(200, 150), "JPEG")
    original, protected = decode_image(data), Refining().protect(decode_image(data))
    for output in (Refining().protect(data), encode_image(protected, "JPEG")):
        assert measure_retention(original, protected, decode_image(output)) >= 0.7


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF"])
def test_a_quality_that_erases_the_protection_raises_bad_image(format):
    flat = encode_image(Image.new("L", (64, 64), 128), "PNG")
    with pytest.raises(BadImage, match=f"{format} at quality=1 retained .* minimum of 20%"):
        GrainProtector(output_format=format, quality=1).protect(flat)


class SmoothingProtector(GrainProtector):
    """Subtracts fine detail, as a codec's own error does."""

    def _get_engine(self):
        def perturb(image, *_):
            pixels = np.asarray(image, int)
            smooth = np.asarray(image.filter(ImageFilter.BoxBlur(1)), int)
            return Image.fromarray((pixels + (smooth - pixels).clip(-6, 6)).astype("u1")), []

        engine = super()._get_engine()
        engine.perturb = perturb
        return engine


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF"])
@pytest.mark.parametrize("size", [(350, 300), (700, 500)])
def test_codec_error_does_not_count_as_retention(format, size):
    original = make_noisy_photo(*size)
    protected = SmoothingProtector().protect(original)
    options = quality.get_codec_options(format, quality.CodecSettings(2))
    bias, total = (
        measure_retention(
            original, protected, decode_image(encode_image(image.copy(), format, **options))
        )
        for image in (original, protected)
    )
    protector = SmoothingProtector(output_format=format, quality=2)
    if total - bias < MIN_RETENTION:
        with pytest.raises(BadImage) as caught:
            protector.protect_file(original)
        message = str(caught.value)
    else:
        (message,) = protector.protect_file(original).report.notes
    reported = int(re.search(r"retained (\d+)%", message)[1]) / 100
    assert bias > 0.3 and reported == pytest.approx(total - bias, abs=0.02)


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("alpha", [False, True])
def test_a_lossy_webp_stays_lossy_and_a_lossless_one_lossless(alpha, frames):
    first, *rest = (make_portrait(256, 256).rotate(10 * n) for n in range(frames))
    if alpha:
        first.putalpha(Image.radial_gradient("L"))
    options = {"save_all": True, "append_images": rest, "duration": 50}
    data = encode_image(first, "WEBP", quality=80, **options)
    output = PROTECTOR.protect(data)
    assert b"VP8L" not in output and len(output) <= 5 * len(data)
    exact = encode_image(first, "WEBP", lossless=True, **options)
    assert PROTECTOR.protect_file(exact).report.largest_change == 6
    assert b"VP8L" not in GrainProtector(quality=90).protect(exact)


def test_webp_frames_that_its_encoder_merges_are_still_measured():
    first = make_portrait()
    second = first.copy()
    second.putpixel((0, 9), tuple(value ^ 1 for value in first.getpixel((0, 9))))
    frames = {"append_images": [second, first.rotate(90)], "duration": 100}
    result = GrainProtector(output_format="WEBP").protect_file(
        encode_image(first, "PNG", save_all=True, **frames)
    )
    assert decode_image(result.data).n_frames == 2 and result.report.psnr > 25


def test_quality_overrides_the_automatic_choice(jpeg, png):
    protector = GrainProtector(quality=83)
    input_format, other = protector.protect_sizes(jpeg, [64, Size(64, 64, quality=97)])
    assert (get_jpeg_quality(input_format.data), get_jpeg_quality(other.data)) == (83, 97)
    assert get_jpeg_quality(encode_image(protector.protect(make_portrait()), "JPEG")) == 83
    assert get_jpeg_quality(protector.clean_file(jpeg).data) == 83
    assert "quality does not apply" in protector.protect_file(png).report.notes[0]
    for wrong in (0, 101, 85.0, "85"):
        with pytest.raises(ConfigurationError, match="1 to 100"):
            GrainProtector(quality=wrong)
        with pytest.raises(ConfigurationError, match="1 to 100"):
            protector.protect_sizes(jpeg, [Size(9, 9, quality=wrong)])


@pytest.mark.parametrize(
    ("format", "size", "sampled"),
    [(f, (200, 150), False) for f in ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"]]
    + [("JPEG", (2100, 1500), True)],
)
def test_the_report_matches_the_output(format, size, sampled):
    data = encode_image(make_noisy_photo(*size), format)
    result = PROTECTOR.protect_file(data)
    difference, report = (
        compute_difference(decode_image(data), decode_image(result.data)),
        result.report,
    )
    psnr = 10 * math.log10(255**2 / np.square(difference).mean())
    assert report.sampled == sampled and report.psnr == pytest.approx(
        psnr, abs=0.2 if sampled else 1e-9
    )
    assert difference.max() * (0.6 if sampled else 1) <= report.largest_change <= difference.max()


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_large_jpeg_that_is_decoded_small_gives_the_same_image(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = encode_image(make_portrait(2401, 1297), "JPEG", exif=exif, quality=95)
    upright = ImageOps.exif_transpose(decode_image(data))
    small = decode_image(FakeProtector(max_side=200, output_format="PNG").clean_file(data).data)
    assert sorted(small.size) == [108, 200]
    assert (
        compute_difference(small, upright.resize(small.size, Image.Resampling.LANCZOS)).mean() < 1.5
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP"])
def test_preparing_and_encoding_do_not_mutate_the_photo(format):
    image = make_portrait()
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    decoded = decode_file(encode_image(image, "PNG"), Limits())
    before = copy.deepcopy(decoded)
    encode_photo(*convert_for_format(decoded, format))
    assert decoded == before
