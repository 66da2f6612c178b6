"""A small file cannot cause minutes of work. `benchmarks/limits.py` measures the cost."""

import re
import struct
import zlib
from random import Random

import pytest
from PIL import Image, ImageFile

from atfs_sdk import BadImage, ImageTooLarge, Size
from atfs_sdk.photos.containers import av1, heif
from atfs_sdk.photos.limits import Limits
from atfs_sdk.testing import FakeProtector
from fuzz import targets
from tests.photos.builders import make_png_chunk, make_raw_png, make_raw_tiff
from tests.support import decode_image, encode_image, get_shared_path, make_portrait

PROGRESSIVE = encode_image(make_portrait(), "JPEG", progressive=True)
LAST_SCAN = PROGRESSIVE[PROGRESSIVE.rindex(b"\xff\xda") : -2]
PNG = make_raw_png(1, 8, 0, b"\0")
GRAY = {256: [1], 257: [1], 258: [8], 262: [1]}


def make_gif(frames, width, height):
    frame = b"," + struct.pack("<4HB", 0, 0, 1, 1, 0) + b"\2\2\x44\1\0"
    return (
        b"GIF89a"
        + struct.pack("<2H3B", width, height, 0x80, 0, 0)
        + bytes(6)
        + frame * frames
        + b";"
    )


def make_jpeg(width, height):
    data = encode_image(make_portrait(), "JPEG")
    offset = data.index(b"\xff\xc0") + 5
    return data[:offset] + struct.pack(">HH", height, width) + data[offset + 4 :]


def make_avif_with_larger_frames(frames, side):
    """Its container says 64 by 64, and its AV1 sequence headers say `side` by `side`."""
    first, *rest = (Image.new("L", (64, 64), 9 * number) for number in range(frames))
    data = encode_image(first, "AVIF", save_all=True, append_images=rest, speed=10)
    # Each side had 6 bits and gets 14, so the header loses its last 2 bytes.
    for match in re.finditer(rb"\x12\0\x0a(.)", data, re.DOTALL):
        start, length = match.end(), match[1][0]
        bits = f"{int.from_bytes(data[start : start + length]):0{8 * length}b}"
        bits = bits.replace("0101" * 2 + "1" * 12, "1101" * 2 + f"{side - 1:014b}" * 2)
        data = data[:start] + int(bits[: 8 * length], 2).to_bytes(length) + data[start + length :]
    return data


@pytest.mark.parametrize(
    ("data", "limit"),
    [
        (PROGRESSIVE[:-2] + LAST_SCAN * 91 + b"\xff\xd9", "100 scans"),
        (PROGRESSIVE[:2] + b"\xff\xfe\0\2" * 10_000 + PROGRESSIVE[2:], "segments"),
        (make_raw_png(100_000, 8, 2, b"", height=512), "seconds"),
        (make_raw_png(1, 1, 0, b"\0", height=100_000_000), "a side"),
        (make_raw_png(14_000, 8, 6, b"", height=14_000), "over the limit"),
        (PNG[:33] + make_png_chunk(b"abCd", b"") * 150_000 + PNG[33:], "chunks"),
        (
            make_raw_png(1, 8, 0, b"\0", iCCP=b"a\0\0" + zlib.compress(bytes(33_000_000), 1)),
            "metadata",
        ),
        (make_gif(500, 489, 489), "seconds"),
        (make_gif(1, 1, 1)[:-1] + b"!\xfe" + b"\1a" * 1_000_000, "blocks"),
        (make_raw_tiff(b"\0", GRAY | {34675: bytes(4_000_000)}, pages=500), "metadata"),
        (make_raw_tiff(b"\0", GRAY | {259: [8], 322: [2**15], 323: [2**15]}), "over the limit"),
        (make_raw_tiff(b"\0", GRAY | {60_000: [0] * 3000}, pages=400), "values"),
        (make_raw_tiff(b"\0", GRAY | dict.fromkeys(range(1000, 1200), b"a"), pages=400), "tags"),
        (encode_image(make_portrait(), "AVIF") + b"\0\0\0\x08free" * 20_000, "boxes"),
        (make_avif_with_larger_frames(1, 16_384), "memory"),
        (make_avif_with_larger_frames(20, 8192), "seconds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_excessive_cost_is_refused_from_the_headers(data, limit, monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("pixels were decoded"))
    with pytest.raises(ImageTooLarge, match=limit):
        FakeProtector().protect(data)


def is_accepted(data, **settings):
    protector = FakeProtector(**settings)
    try:
        survey = protector.survey(data)
        protector.limits.check_work(survey.seconds, survey.memory)
    except ImageTooLarge:
        return False
    return True


@pytest.mark.parametrize(
    "data",
    [
        make_jpeg(16_384, 12_288),
        make_jpeg(30_000, 4000),
        make_raw_png(12_000, 8, 2, b"", height=10_000),
        make_raw_png(1080, 8, 6, b"", height=30_000),
        make_gif(400, 320, 240),
        make_gif(250, 480, 270),
    ],
    ids=["phone", "panorama", "scan", "screenshot", "long GIF", "wide GIF"],
)
def test_realistic_uploads_are_within_the_limits(data):
    assert is_accepted(data)


def test_resizing_or_a_higher_limit_accepts_larger_files():
    data = make_gif(500, 489, 489)
    assert is_accepted(data, max_side=200) and is_accepted(data, max_pixels=10**9)


@pytest.mark.parametrize(("frames", "mode", "streams"), [(1, "RGB", 1), (1, "LA", 2), (3, "L", 1)])
def test_an_ordinary_avif_holds_the_pixels_that_it_declares(frames, mode, streams):
    first, *rest = (Image.new(mode, (70, 30), 9 + number) for number in range(frames))
    data = encode_image(first, "AVIF", save_all=True, append_images=rest, speed=10)
    assert heif.parse_container(data, Limits()).coded_pixels == 70 * 30 * frames * streams


@pytest.mark.parametrize(("own_size", "pixels"), [(0, 4), (1, 2**32)])
def test_an_av1_frame_with_a_size_of_its_own_counts_as_the_largest_possible(own_size, pixels):
    sequence = "0" * 29 + "1" * 8 + f"{1:016b}" * 2 + "0" * 11
    stream = b"\x0a\x0a" + int(sequence, 2).to_bytes(10) + bytes([0x32, 1, 0x10 | own_size << 2])
    assert av1.count_coded_pixels([[memoryview(stream)]]) == pixels


def test_a_heic_is_limited_by_the_sizes_that_it_declares():
    def set_declared_size(name, side):
        size = b"ispe" + struct.pack(">4xII", side, side)
        data = get_shared_path("formats", name).read_bytes()
        return re.sub(rb"ispe\0{4}.{8}", lambda _: size, data, flags=re.DOTALL)

    with pytest.raises(BadImage, match="128x128 exceeds"):
        FakeProtector().protect(set_declared_size("heif_10bit_alpha.heif", 8))
    assert not is_accepted(set_declared_size("heic_iphone8_rotated.heic", 4000))  # It has 48 tiles.


def test_the_sizes_of_one_call_share_its_time_and_memory(monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("pixels were decoded"))
    for data, format, limit in [
        (make_gif(100, 320, 240), "PNG", "seconds"),
        (make_jpeg(6000, 4000), "BMP", "memory"),
    ]:
        assert is_accepted(data, output_format=format)
        with pytest.raises(ImageTooLarge, match=limit):
            FakeProtector(output_format=format).protect_sizes(data, [6000] * 16)


def test_an_image_in_memory_has_the_same_limits():
    with pytest.raises(ImageTooLarge, match="a side"):
        FakeProtector().protect(Image.new("L", (1, 100_001)))
    with pytest.raises(ImageTooLarge, match="seconds"):
        FakeProtector().protect(decode_image(make_gif(500, 489, 489)))
    with pytest.raises(ImageTooLarge, match="scans"):
        FakeProtector().protect(decode_image(PROGRESSIVE[:-2] + LAST_SCAN * 91))


def test_an_earlier_output_is_checked_from_its_headers(monkeypatch):
    data = FakeProtector(quality=80).protect(encode_image(make_portrait(), "JPEG"))
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("pixels were decoded"))
    for setting in [{}, {"max_side": 64}, {"output_format": "jpg"}, {"quality": 80}]:
        assert FakeProtector(**setting).is_satisfied_by(data, quality=80)
    for setting in [{"max_side": 63}, {"output_format": "png"}, {"quality": 81}, {"max_pixels": 9}]:
        assert not FakeProtector(**setting).is_satisfied_by(data, quality=80)
    single_seconds, double_seconds = (
        FakeProtector().survey(data, [Size(64, 64)] * count).seconds for count in (1, 2)
    )
    assert single_seconds < double_seconds


@pytest.mark.parametrize("name", targets.TARGETS)
def test_each_fuzz_target_parses_its_first_seed_and_survives_mutations(name):
    seeds, random = targets.make_seeds(name), Random(0)
    targets.TARGETS[name](seeds[0])
    for seed in seeds * 100:
        mutated = bytearray(seed)
        for _ in range(random.randint(1, 4)):
            mutated[random.randrange(len(seed))] = random.choice([0, 1, 255, random.randrange(256)])
        targets.run_target(name, bytes(mutated))
