import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from atfs_sdk import BadImage, Protector
from atfs_sdk.testing import FakeProtector
from tests.photos.builders import SRGB, load_image, make_raw_png
from tests.photos.grain import GrainProtector
from tests.support import compute_difference, decode_image, encode_image, make_portrait

PROTECTOR = GrainProtector()
SWAPPED = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


def undo_flip(data, **options):
    return (np.asarray(decode_image(FakeProtector(**options).protect(data))) ^ 4).tolist()[0]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
def test_the_profile_is_kept(format):
    data = encode_image(make_portrait(), format, icc_profile=SWAPPED)
    assert decode_image(PROTECTOR.protect(data)).info["icc_profile"] == SWAPPED
    assert (
        decode_image(encode_image(PROTECTOR.protect(load_image(data)), "JPEG")).info["icc_profile"]
        == SWAPPED
    )


def test_the_profile_is_applied_where_it_cannot_be_kept():
    data = encode_image(Image.new("RGB", (1, 1), "red"), "PNG", icc_profile=SWAPPED)
    assert compute_difference(undo_flip(data, output_format="BMP"), [[0, 0, 255]]).max() <= 2


@pytest.mark.parametrize(
    ("mode", "profile"), [("CMYK", None), ("CMYK", SRGB), ("L", SRGB), ("RGB", SRGB[:200])]
)
def test_a_profile_that_does_not_fit_is_dropped(mode, profile):
    data = encode_image(make_portrait().convert(mode), "JPEG", icc_profile=profile, quality=98)
    output = decode_image(PROTECTOR.protect(data))
    assert "icc_profile" not in output.info and output.mode == ("L" if mode == "L" else "RGB")
    assert compute_difference(output, decode_image(data).convert(output.mode)).mean() < 7


def test_lab_is_converted():
    output = decode_image(PROTECTOR.protect(encode_image(make_portrait().convert("LAB"), "TIFF")))
    assert compute_difference(output, make_portrait()).mean() < 7


@pytest.mark.parametrize(
    ("format", "type", "white"),
    [("PNG", "<u2", 65535), ("TIFF", ">u2", 65535), ("TIFF", "i4", 65535), ("TIFF", "f4", 1)],
)
def test_high_depth_gray_is_scaled_not_clipped(format, type, white):
    image = Image.fromarray((np.array([[0, 0.2, 0.6, 1]]) * white).astype(type))
    assert undo_flip(encode_image(image, format)) == [0, 51, 153, 255]
    assert (np.asarray(FakeProtector().protect(image)) ^ 4).tolist() == [[0, 51, 153, 255]]


def test_values_with_no_known_white_are_refused():
    with pytest.raises(BadImage, match="black and white are unknown"):
        PROTECTOR.protect(encode_image(Image.fromarray(np.full((4, 4), 900, "f4")), "TIFF"))


@pytest.mark.parametrize(
    "data",
    [
        make_raw_png(2, 4, 0, b"\x5a", tRNS=b"\0\x05"),
        make_raw_png(2, 8, 0, b"\x05\x06", tRNS=b"\0\x05"),
        make_raw_png(2, 16, 0, b"\x12\x34\x12\x35", tRNS=b"\x12\x34"),
        make_raw_png(2, 16, 2, b"\x12\x34" * 3 + b"\x34\x00" * 3, tRNS=b"\x12\x34" * 3),
        make_raw_png(2, 8, 3, b"\0\1", PLTE=bytes(range(6)), tRNS=b"\0"),
    ],
)
def test_a_transparent_color_becomes_alpha(data):
    assert np.asarray(decode_image(FakeProtector().protect(data)).getchannel("A")).tolist() == [
        [0, 255]
    ]


def test_hdr_is_tone_mapped():
    # PQ codes for black, 18% gray of 203 nits, 203 nits and 1000 nits.
    data = make_raw_png(4, 8, 0, bytes([0, 104, 148, 192]), cICP=bytes([9, 16, 0, 1]))
    black, gray, white, highlight = undo_flip(data)
    assert black == 0 and abs(gray - 118) < 5 and 225 < white < highlight < 255


def test_wide_gamut_code_points_are_converted():
    data = make_raw_png(
        1, 8, 2, bytes([234, 51, 35]), cICP=bytes([12, 13, 0, 1])
    )  # sRGB's red in P3
    assert compute_difference(undo_flip(data), [[255, 0, 0]]).max() <= 4


@pytest.mark.parametrize(("gamma", "expected"), [(100_000, 127), (45_455, 55)])
def test_an_unusual_png_gamma_is_applied_once(gamma, expected):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", gamma.to_bytes(4))
    data = encode_image(Image.new("L", (1, 1), 55), "PNG", pnginfo=chunks)
    assert decode_image(PROTECTOR.protect(data)).info["gamma"] == 0.45455
    assert undo_flip(data) == undo_flip(data, output_format="TIFF") == [expected]
    assert FakeProtector().protect(load_image(data)).getpixel((0, 0)) ^ 4 == expected


def test_a_gray_photo_stored_as_rgb_stays_gray():
    output = np.asarray(Protector().protect(make_portrait().convert("L").convert("RGB")))
    assert output.shape == (48, 64, 3) and not np.ptp(output, axis=2).any()


ADOBE_RGB_CHRM = struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000)
SRGB_CHRM = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
GAMMA_22 = (45_455).to_bytes(4)
STORED, SHOWN = (90, 170, 60), (0, 171, 45)  # One color in Adobe RGB and in sRGB.


def get_displayed_color(data):
    image = decode_image(data).convert("RGB")
    if profile := decode_image(data).info.get("icc_profile"):
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), io.BytesIO(SRGB))
    return image.getpixel((0, 0))


def make_dcf_jpeg(color_space, interop_index, **options):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: color_space, 0xA005: {1: interop_index}}
    return encode_image(Image.new("RGB", (8, 8), STORED), "JPEG", exif=exif, quality=100, **options)


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF", "TIFF", "BMP"])
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (make_raw_png(1, 8, 2, bytes(STORED), gAMA=GAMMA_22, cHRM=ADOBE_RGB_CHRM), SHOWN),
        (
            make_raw_png(1, 8, 2, bytes([26, 105, 11]), gAMA=b"\0\1\x86\xa0", cHRM=ADOBE_RGB_CHRM),
            SHOWN,
        ),
        (make_raw_png(1, 8, 2, bytes(STORED), gAMA=GAMMA_22, cHRM=SRGB_CHRM), STORED),
        (make_raw_png(1, 8, 2, bytes(STORED), sRGB=b"\0", cHRM=ADOBE_RGB_CHRM), STORED),
        (make_raw_png(1, 8, 2, bytes(STORED), cHRM=bytes(32)), STORED),
        (make_dcf_jpeg(0xFFFF, "R03"), SHOWN),
        (make_dcf_jpeg(1, "R98"), STORED),
        (make_dcf_jpeg(0xFFFF, "R03", icc_profile=SRGB), STORED),
    ],
    ids=["cHRM", "linear cHRM", "sRGB cHRM", "sRGB chunk", "zeros", "DCF", "DCF sRGB", "DCF ICC"],
)
def test_a_color_space_without_a_profile_is_kept(data, expected, format):
    for source in (data, load_image(data)):
        output = FakeProtector(output_format=format, quality=100).clean_file(source).data
        # Near the edge of sRGB, one stored level of red is about 15 on screen.
        assert (compute_difference(get_displayed_color(output), expected) <= (25, 3, 4)).all()


def test_a_png_keeps_its_own_color_chunks():
    data = make_raw_png(1, 8, 2, bytes(STORED), gAMA=GAMMA_22, cHRM=ADOBE_RGB_CHRM)
    assert decode_image(FakeProtector().protect(data)).info == decode_image(data).info
