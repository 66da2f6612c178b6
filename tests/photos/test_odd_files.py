"""Unusual files give the image that a viewer shows, or a refusal that names their kind."""

import gzip
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageSequence

from atfs_sdk import BadImage, Protector
from atfs_sdk.photos.containers import heif
from atfs_sdk.photos.decode import decode_file
from atfs_sdk.photos.limits import Limits
from atfs_sdk.photos.pixel_limit import suspend_pillow_limit
from atfs_sdk.testing import FakeProtector
from tests.photos.builders import (
    SRGB,
    insert_jpeg_segment,
    load_image,
    make_png_chunk,
    make_profile,
    make_raw_png,
    make_raw_tiff,
    parse_profile_tags,
)
from tests.support import (
    ROOT,
    compute_difference,
    decode_image,
    encode_image,
    get_shared_path,
    make_portrait,
    run_python,
)

JPEG = encode_image(make_portrait(), "JPEG")
HEIC = (ROOT / "tests" / "photos" / "turned.heic").read_bytes()
SENSOR_IFD = struct.pack("<HHHIII", 1, 262, 3, 1, 32803, 0)


def clean_image(data):
    return decode_image(FakeProtector(output_format="PNG").clean_file(data).data)


@pytest.mark.parametrize(
    ("bad_entry", "entry_count"),
    [
        ((282, 2, 2, ord("7")), 2),
        ((271, 2, 30, 9999), 2),
        ((271, 2, 2**31, 8), 2),
        ((271, 99, 1, 8), 2),
        ((0x8825, 4, 1, 2**32 - 1), 2),
        ((271, 2, 1, 0), 40),
    ],
    ids=["wrong type", "offset", "length", "unknown type", "GPS offset", "entry count"],
)
@pytest.mark.filterwarnings("error")
def test_one_bad_exif_entry_does_not_lose_the_orientation(bad_entry, entry_count):
    entries = b"".join(struct.pack("<HHII", *entry) for entry in [bad_entry, (274, 3, 1, 6)])
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, entry_count) + entries
    assert clean_image(insert_jpeg_segment(JPEG, 0xE1, exif + bytes(4))).size == (48, 64)


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF"])
def test_an_orientation_in_xmp_alone_is_ignored(format):
    data = encode_image(make_portrait(), format, xmp=b'<x xmlns:tiff="t" tiff:Orientation="6"/>')
    assert clean_image(data).size == FakeProtector().protect(load_image(data)).size == (64, 48)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_without_its_end_marker_is_accepted_only_if_it_is_complete(options):
    data = encode_image(make_portrait(), "JPEG", **options)
    for whole in (data[:-2], data[:-1], data[:-2] + b"\0\0SEFH\xff\xd8\xff\xdb\0\4.." + bytes(40)):
        assert clean_image(whole).tobytes() == decode_image(data).tobytes()
    markers = [
        offset for offset in range(650, len(data) - 2) if data[offset] == 0xFF and data[offset + 1]
    ]
    for length in [*range(650, len(data) - 8, 23), *markers]:
        with pytest.raises(BadImage, match="truncated"):
            clean_image(data[:length])


def test_a_heic_whose_item_has_a_damaged_type_does_not_crash_the_process():
    damaged = HEIC.replace(b"Exif", b"Ex\xfff", 1)
    code = f"import atfs_sdk.testing as t; print(t.FakeProtector().protect_file({damaged}).format)"
    assert run_python(code) == "JPEG"


def replace_frame_header(offset, value):
    offset += JPEG.index(b"\xff\xc0")
    return JPEG[:offset] + value + JPEG[offset + len(value) :]


def make_tiff(bits, colors, extra_tags=None):
    tags = {256: [1], 257: [1], 258: bits, 262: [colors], 277: [len(bits)]}
    return make_raw_tiff(bytes(16), tags | (extra_tags or {}))


@pytest.mark.parametrize(
    ("data", "description"),
    [
        (replace_frame_header(4, b"\x0c"), "12-bit JPEG"),
        (replace_frame_header(5, b"\0\0"), "DNL"),
        (replace_frame_header(1, b"\xf7"), "JPEG-LS"),
        (replace_frame_header(1, b"\xc5"), "hierarchical"),
        (
            b"\x89PNG\r\n\x1a\n"
            + make_png_chunk(b"CgBI", bytes(4))
            + make_raw_png(1, 8, 0, b"\0")[8:],
            "CgBI",
        ),
        (make_tiff([16] * 3, 8), "16-bit Lab TIFF"),
        (make_tiff([8] * 5, 5, {338: [2]}), "CMYK TIFF with alpha"),
        (make_tiff([32] * 3, 2, {339: [3] * 3}), "floating-point RGB"),
        (make_tiff([16], 32803), "camera RAW"),
        (make_raw_tiff(b"IIIICwaR", {256: [1], 257: [1], 258: [8], 262: [1]}), "camera RAW"),
        (
            make_raw_tiff(SENSOR_IFD, {256: [1], 257: [1], 258: [8], 262: [1], 330: [8]}),
            "camera RAW",
        ),
        (make_tiff([8], 1, {259: [34712]}), "compression scheme 34712"),
        (
            encode_image(make_portrait(), "BMP")[:30]
            + b"\4"
            + encode_image(make_portrait(), "BMP")[31:],
            "BMP compression",
        ),
        (HEIC.replace(b"mif1", b"msf1", 1), "animated HEIC"),
        (HEIC + b"\0\0\0\x08moov", "animated HEIC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsupported_variant_is_named_and_not_called_damaged(data, description):
    with pytest.raises(BadImage, match=f"not supported.*{description}") as caught:
        FakeProtector().protect(data)
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize(("bits", "channels"), [(8, 3), (16, 3), (16, 4), (16, 1)])
def test_a_planar_tiff_is_decoded(bits, channels):
    pixels = np.asarray(make_portrait().convert("RGBA"))[..., :channels]
    planes = np.moveaxis(pixels, -1, 0).astype(f"<u{bits // 8}") * (257 if bits == 16 else 1)
    size = planes[0].nbytes
    tags = {256: [64], 257: [48], 258: [bits] * channels, 262: [2 if channels > 1 else 1]}
    tags |= {273: [n * size for n in range(channels)], 279: [size] * channels}
    tags |= {277: [channels], 284: [2]} | ({338: [2]} if channels == 4 else {})
    data = make_raw_tiff(planes.tobytes(), tags)
    assert np.array_equal(np.atleast_3d(clean_image(data)), pixels)
    if bits == 16 and channels > 1:
        assert compute_difference(FakeProtector().protect(decode_image(data)), pixels).max() == 4
        with pytest.raises(BadImage, match="Pass the file"):
            FakeProtector().protect(load_image(data))


def test_pages_that_share_a_profile_all_keep_it():
    tags = {256: [1], 257: [1], 258: [8] * 3, 262: [2], 277: [3], 34675: SRGB}
    photo = decode_file(make_raw_tiff(b"abc", tags, pages=3), Limits())
    assert [frame.profile for frame in photo.frames] == [SRGB] * 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP"])
@pytest.mark.parametrize("max_image_pixels", [100, 2000])
@pytest.mark.filterwarnings("error")
def test_max_pixels_replaces_pillows_limit(format, max_image_pixels, monkeypatch):
    data = encode_image(make_portrait(), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", max_image_pixels)
    output = FakeProtector().protect(data)
    assert decode_file(output, Limits()).frames[0].image.size == (64, 48)
    with pytest.raises((Image.DecompressionBombError, Image.DecompressionBombWarning)):
        decode_image(data)


def test_pillows_limit_still_applies_to_other_threads(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # Start the thread outside the context.
        with suspend_pillow_limit():
            assert decode_image(JPEG).size == (64, 48)
            assert isinstance(
                pool.submit(decode_image, JPEG).exception(), Image.DecompressionBombError
            )


SHADOWS = np.arange(64) * 20  # of 65535, in linear light: Pillow keeps five shades of these
LINEAR = make_profile(
    parse_profile_tags(SRGB) | dict.fromkeys([b"rTRC", b"gTRC", b"bTRC"], b"curv" + bytes(8))
)


def make_16_bit_png(color_type, **chunks):
    alpha = [np.full(64, 65535)] * (color_type >= 4)
    row = np.stack([SHADOWS] * (3 if color_type & 2 else 1) + alpha, 1).astype(">u2")
    return make_raw_png(64, 16, color_type, row.tobytes(), **chunks)


@pytest.mark.parametrize("color_type", [0, 2, 4, 6])
def test_a_png_in_linear_light_keeps_its_shadows_and_the_displayed_epsilon(color_type):
    data = make_16_bit_png(color_type, gAMA=(100_000).to_bytes(4))
    shown = (255 * (SHADOWS / 65535) ** (1 / 2.2)).round()
    assert not compute_difference(clean_image(data).convert("L"), shown).any()
    output = decode_image(FakeProtector().protect(data))
    assert (
        output.info["gamma"] == 0.45455
        and compute_difference(output.convert("L"), shown).max() == 4
    )


@pytest.mark.parametrize(
    "data",
    [
        make_16_bit_png(2, iCCP=b"a\0\0" + zlib.compress(LINEAR)),
        make_16_bit_png(2, cICP=bytes([1, 8, 0, 1])),
        make_raw_tiff(
            SHADOWS.repeat(3).astype("<u2").tobytes(),
            {256: [64], 257: [1], 258: [16] * 3, 262: [2], 277: [3], 34675: LINEAR},
        ),
    ],
    ids=["profile", "code points", "TIFF"],
)
def test_other_formats_in_linear_light_keep_their_shadows(data):
    light = SHADOWS / 65535
    shown = 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    output = clean_image(data)
    assert "icc_profile" not in output.info
    assert compute_difference(output.convert("L"), shown.round()).max() <= 1


def test_a_profile_of_over_a_megabyte_gives_the_same_colors():
    tags = parse_profile_tags(SRGB)
    swapped = tags | {b"rXYZ": tags[b"bXYZ"], b"bXYZ": tags[b"rXYZ"]}
    table = b"mft2\0\0\0\0\3\3\x40\0" + bytes(36) + b"\0\2\0\2" + bytes(24 + 6 * 64**3)
    red = Image.new("RGB", (1, 1), "red")
    padded = clean_image(
        encode_image(red, "PNG", icc_profile=make_profile(swapped | {b"junk": bytes(2_000_000)}))
    )
    assert parse_profile_tags(padded.info["icc_profile"]) == swapped
    converted = clean_image(
        encode_image(red, "PNG", icc_profile=make_profile(swapped | {b"B2A2": table}))
    )
    assert (
        "icc_profile" not in converted.info
        and compute_difference(converted, [0, 0, 255]).max() <= 2
    )


@pytest.mark.parametrize("disposal", [0, 1, 2])
def test_an_apngs_frames_are_blended_as_a_browser_does(disposal):
    def make_frame_control(number, width, left, disposal, blend):
        return make_png_chunk(
            b"fcTL", struct.pack(">5I2H2B", number, width, 1, left, 0, 1, 10, disposal, blend)
        )

    def frame(number, pixel):
        return make_png_chunk(b"fdAT", number.to_bytes(4) + zlib.compress(bytes([0, *pixel])))

    red, blue, green = [255, 0, 0, 255], [0, 0, 255, 128], [0, 255, 0, 255]
    still = make_raw_png(2, 8, 6, bytes(red * 2), acTL=struct.pack(">II", 3, 0))
    data = (
        still[:53]
        + make_frame_control(0, 2, 0, 0, 0)
        + still[53:-12]
        + make_frame_control(1, 1, 0, disposal, 1)
    )
    data += frame(2, blue) + make_frame_control(3, 1, 1, 0, 0) + frame(4, green) + still[-12:]
    mixed = [127, 0, 128, 255]
    assert [
        np.asarray(item).tolist()[0] for item in ImageSequence.all_frames(clean_image(data))
    ] == [
        [red, red],
        [mixed, red],
        [[mixed, [0, 255, 0, 0], red][disposal], green],
    ]


@pytest.mark.parametrize("loop_count", [0, 1, 3])
def test_an_avif_keeps_its_loop_count(loop_count):
    frames = {"save_all": True, "append_images": [make_portrait().rotate(90)], "duration": 100}
    avif = FakeProtector(output_format="AVIF").protect(
        encode_image(make_portrait(), "PNG", loop=loop_count, **frames)
    )
    offset = avif.index(b"elst")
    assert avif[offset + 7] == (loop_count != 1) and decode_image(avif).n_frames == 2
    assert heif.parse_container(FakeProtector().protect(avif), Limits()).loop_count == loop_count
    assert clean_image(avif).info["loop"] == loop_count


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF"])
@pytest.mark.parametrize("color", ["black", "white", "orange"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_one_pixel_is_protected_in_a_lossy_format(format, color, mode):
    data = encode_image(Image.new(mode, (1, 1), color), format)
    for protector in (FakeProtector(), Protector(preset="fast")):
        assert compute_difference(decode_image(protector.protect(data)), decode_image(data)).any()


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("avif_cropped.avif", (120, 80)),
        ("jpeg_arith_over_64k.jpg", (768, 512)),
        ("jpeg_no_eoi.jpg", (240, 160)),
        ("jpeg_orient_bad_resolution.jpg", (240, 160)),
        ("jpeg_xmp_only_orientation.jpg", (240, 160)),
        ("tiff_planar16.tif", (120, 80)),
    ],
)
def test_regression_files(name, size):
    assert decode_image(FakeProtector().protect(get_shared_path("odd-files", name))).size == size


def test_a_phones_200_megapixels_are_within_the_limits_and_decoded_small():
    data = gzip.decompress(get_shared_path("odd-files", "jpeg_200mp.jpg.gz").read_bytes())
    whole, small = FakeProtector(), FakeProtector(max_side=1000)
    whole.limits.check_work(whole.survey(data).seconds, whole.survey(data).memory)
    photo = decode_file(data, small.limits, [small.output.resolve_size(None)])
    assert photo.frames[0].image.size == (2040, 1530)
