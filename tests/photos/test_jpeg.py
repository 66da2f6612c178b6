"""Damaged JPEG scans are refused, and harmless irregularities are not."""

import numpy as np
import pytest
from PIL import Image

from atfs_sdk import BadImage
from atfs_sdk.testing import FakeProtector
from tests.photos.builders import load_image
from tests.support import compute_difference, decode_image, encode_image, make_portrait

END = b"\xff\xd9"
VARIANTS = {
    "baseline": encode_image(make_portrait(320, 240), "JPEG", quality=80),
    "optimized": encode_image(make_portrait(320, 240), "JPEG", quality=80, optimize=True),
    "progressive": encode_image(make_portrait(320, 240), "JPEG", quality=80, progressive=True),
    "restarts": encode_image(make_portrait(320, 240), "JPEG", quality=80, restart_marker_rows=1),
    "gray": encode_image(make_portrait(320, 240).convert("L"), "JPEG", quality=80),
    "CMYK": encode_image(make_portrait(320, 240).convert("CMYK"), "JPEG", quality=80),
}
variants = pytest.mark.parametrize("data", VARIANTS.values(), ids=VARIANTS)


def decode_pixels(data):
    return decode_image(FakeProtector(output_format="BMP").clean_file(data).data).tobytes()


@variants
@pytest.mark.parametrize("percent", [30, 55, 80])
def test_a_damaged_scan_is_refused(data, percent):
    start = len(data) * percent // 100
    for damaged in [
        data[:start] + END,
        data[:start] + bytes(1536) + data[start + 1536 :],
        data[:start] + data[start + 1536 :],
        data[:start].ljust(len(data) - 2, b"\0") + END,
    ]:
        with pytest.raises(BadImage, match="damaged"):
            FakeProtector().protect(damaged)


@variants
def test_harmless_irregularities_pass(data):
    tables = data.index(b"\xff\xdb")
    junk = np.random.default_rng(0).integers(1, 255, 200, np.uint8).tobytes()
    for irregular in [
        data[:-2] + bytes(5000) + END,
        data[:-2] + junk + END,
        data[:-2] + b"\xff" * 50 + END,
        data[:tables] + b"junk" + data[tables:],
        data.replace(b"JFIF\0\1", b"JFIF\0\2"),
    ]:
        assert decode_pixels(irregular) == decode_pixels(data)


@pytest.mark.parametrize("progressive", [False, True])
def test_padding_in_a_restart_interval_passes_and_does_not_hide_damage(progressive):
    data = encode_image(
        make_portrait(320, 240), "JPEG", restart_marker_blocks=4, progressive=progressive
    )
    padded = data.replace(b"\xff\xd0", bytes(12) + b"\xff\xd0", 1)
    assert decode_pixels(padded) == decode_pixels(data)
    gap_start = padded.index(b"\xff\xd2", len(padded) // 2)
    gap_end = padded.index(b"\xff\xd5", gap_start)
    for damaged in [padded[:gap_start] + padded[gap_end:], padded[:gap_start] + END]:
        with pytest.raises(BadImage, match="damaged"):
            FakeProtector().protect(damaged)


def test_a_harmless_header_does_not_hide_damage():
    data = VARIANTS["baseline"].replace(b"JFIF\0\1", b"JFIF\0\2")
    parameters = data.index(b"\xff\xda") + 11
    data = data[:parameters] + bytes(3) + data[parameters + 3 :]
    assert decode_pixels(data) == decode_pixels(VARIANTS["baseline"])
    with pytest.raises(BadImage, match="premature end"):
        FakeProtector().protect(data[:9000] + END)


@pytest.mark.parametrize("placeholder", [0, 16, 65_500])
def test_a_dnl_segment_gives_the_height(placeholder):
    data = VARIANTS["baseline"]
    height = data.index(b"\xff\xc0") + 5
    with_dnl = data[:height] + placeholder.to_bytes(2) + data[height + 2 : -2]
    with_dnl += b"\xff\xdc\0\4" + (240).to_bytes(2) + END
    assert decode_pixels(with_dnl) == decode_pixels(data)


@pytest.mark.parametrize("name", ["baseline", "progressive"])
def test_a_jpeg_is_progressive_if_its_input_was(name):
    data, protector = VARIANTS[name], FakeProtector()
    results = [*protector.protect_sizes(data, [320, 100]), protector.protect_file(load_image(data))]
    for result in [*results, protector.clean_file(data)]:
        assert ("progressive" in decode_image(result.data).info) == (name == "progressive")


def test_progressive_noise_at_the_highest_quality_is_encoded():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8))
    data = encode_image(noise, "JPEG", progressive=True)
    assert (
        compute_difference(
            decode_image(FakeProtector(quality=100).protect(data)), decode_image(data)
        ).max()
        < 12
    )


def test_load_truncated_images_does_not_admit_a_truncated_jpeg(monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(BadImage, match="truncated"):
        FakeProtector().protect(VARIANTS["baseline"][:9000])


def test_a_truncated_scan_with_unusual_subsampling_is_refused():
    gray = encode_image(Image.new("RGB", (48, 8), (128, 128, 128)), "JPEG")
    factors, scan = gray.index(b"\xff\xc0") + 11, gray.index(b"\xff\xda") + 14
    header = gray[:factors] + b"\x31" + gray[factors + 1 : scan]
    # Two units of three luma and two chroma blocks, all zero, in the standard Huffman codes.
    blocks = int(("001010" * 3 + "0000" * 2) * 2 + "1111", 2).to_bytes(7)
    assert decode_pixels(header + blocks + END) == bytes([128]) * 48 * 8 * 3
    with pytest.raises(BadImage, match="truncated"):
        FakeProtector().protect(header + blocks[:3] + END)
