"""Cutouts keep their edge colors, and GIF frames are composited as browsers do."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageSequence

from atfs_sdk.testing import FakeProtector
from tests.photos.builders import SRGB
from tests.photos.grain import GrainProtector
from tests.support import compute_difference, decode_image, encode_image

RED, GREEN, BLUE, CLEAR = (255, 0, 0, 255), (0, 255, 0, 255), (0, 0, 255, 255), (0, 0, 0, 0)
PALETTE = [RED, GREEN, BLUE, CLEAR]


def make_cutout(mode):
    """Return two shapes of different colors on transparent black."""
    image = Image.new("RGBA", (192, 160))
    ImageDraw.Draw(image).ellipse((9, 21, 100, 140), (250, 220, 30, 255))
    ImageDraw.Draw(image).rectangle((128, 32, 175, 127), (90, 160, 250, 255))
    return image.convert(mode)


@pytest.mark.parametrize("format", ["PNG", "WEBP", "AVIF"])
@pytest.mark.parametrize("max_side", [None, 77])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_a_cutout_gets_no_outline(format, max_side, mode):
    cutout = make_cutout(mode)
    protector = GrainProtector(output_format=format, max_side=max_side)
    data = encode_image(cutout, "PNG")
    for output, tolerance in [(protector.clean_file(data).data, 6), (protector.protect(data), 14)]:
        pixels = np.asarray(decode_image(output).convert("RGBA"))
        halves = np.split(pixels, [pixels.shape[1] * 114 // 192], axis=1)
        for half, x in zip(halves, (50, 150), strict=True):
            expected = cutout.convert("RGB").getpixel((x, 80))
            assert compute_difference(half[half[..., 3] > 0][:, :3], expected).max() <= tolerance


@pytest.mark.parametrize("format", ["WEBP", "AVIF"])
def test_an_animated_cutout_gets_no_outline(format):
    first, *rest = (make_cutout("RGBA").rotate(0, translate=(0, y)) for y in (0, 5, 16))
    data = encode_image(
        first,
        "PNG",
        save_all=True,
        append_images=rest,
        duration=50,
        loop=2,
        icc_profile=SRGB,
        dpi=(300, 300),
    )
    output = decode_image(FakeProtector(output_format=format).clean_file(data).data)
    for frame in ImageSequence.Iterator(output):
        pixels = np.asarray(frame.convert("RGBA"))[:, 114:]
        assert compute_difference(pixels[pixels[..., 3] > 0][:, :3], (90, 160, 250)).max() <= 6
        assert frame.info["duration"] == 50
    assert (output.n_frames, output.info["icc_profile"], output.getexif()[282]) == (
        3,
        SRGB,
        pytest.approx(300, abs=0.1),
    )
    assert format == "AVIF" or output.info["loop"] == 2


def test_a_resize_does_not_blend_in_nearly_transparent_colors():
    image = Image.new("RGBA", (64, 64), (0, 0, 255, 1))
    image.paste((200, 100, 0, 255), (16, 16, 48, 48))
    pixels = np.asarray(
        decode_image(FakeProtector(max_side=20).clean_file(encode_image(image, "PNG")).data)
    )
    assert compute_difference(pixels[pixels[..., 3] > 128][:, :3], (200, 100, 0)).max() <= 2


def make_gif(width, frames):
    """Return a GIF of one row. Each frame is its left edge, its colors and its disposal method."""
    palette = b"".join(bytes(color[:3]) for color in PALETTE)
    data = b"GIF89a" + struct.pack("<2H3B", width, 1, 0x81, 0, 0) + palette
    for left, colors, disposal in frames:
        # A clear code (4) before each index keeps every LZW code at 3 bits.
        codes = [code for color in colors for code in (4, PALETTE.index(color))] + [5]
        packed = sum(code << 3 * index for index, code in enumerate(codes)).to_bytes(8, "little")
        data += b"!\xf9\4" + struct.pack("<BHBx", disposal << 2 | (CLEAR in colors), 7, 3)
        data += b"," + struct.pack("<4H3B", left, 0, len(colors), 1, 0, 2, 8) + packed + b"\0"
    return data + b";"


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (
            [(0, [RED] * 3, 1), (0, [GREEN], 3), (1, [BLUE], 0), (2, [GREEN], 0)],
            [[RED] * 3, [GREEN, RED, RED], [RED, BLUE, RED], [RED, BLUE, GREEN]],
        ),
        ([(0, [RED] * 3, 2), (1, [GREEN], 1)], [[RED] * 3, [CLEAR, GREEN, CLEAR]]),
        ([(0, [RED] * 3, 3), (1, [GREEN], 1)], [[RED] * 3, [CLEAR, GREEN, CLEAR]]),
        (
            [(0, [RED] * 3, 0), (0, [GREEN], 2), (0, [CLEAR, CLEAR, BLUE], 0)],
            [[RED] * 3, [GREEN, RED, RED], [CLEAR, RED, BLUE]],
        ),
        ([(1, [RED], 1), (0, [], 1), (2, [BLUE], 1)], [[CLEAR, RED, CLEAR], [CLEAR, RED, BLUE]]),
    ],
    ids=["restore then keep", "clear first", "restore first", "clear later", "partial and empty"],
)
def test_gif_disposal_methods(frames, expected):
    output = decode_image(FakeProtector().clean_file(make_gif(3, frames)).data)
    actual = [np.asarray(frame.convert("RGBA"))[0] for frame in ImageSequence.Iterator(output)]
    assert [[tuple(p) if p[3] else CLEAR for p in row.tolist()] for row in actual] == expected
