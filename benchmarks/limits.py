"""The costliest file of each kind that the default accepts, and files that it must refuse at once.

Each is protected in a process of its own, on two cores, and is failed past 60 s or 4 GB. A refusal
may take 1 s. Linux only. The exit status is 1 if any row fails.
"""

import argparse
import resource
import struct
import tempfile
import time
import zlib
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from atfs_sdk import BadImage, Protector
from benchmarks import common

MAX_SECONDS, MAX_GIGABYTES, MAX_REJECTION_SECONDS = 60, 4, 1
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def make_textured_image(width, height, mode="RGB", seed=0):
    """Detail everywhere, which is slow to encode. It repeats, so that a file stays under 100 MB."""
    rng = np.random.default_rng(seed)
    tile = Image.fromarray(rng.integers(0, 256, (64, 64, 4), np.uint8)).resize((256, 256))
    tile, image = tile.convert(mode), Image.new(mode, (width, height))
    if mode == "P":
        image.putpalette(tile.getpalette())
    for top in range(0, height, 256):
        for left in range(0, width, 256):
            image.paste(tile, (left, top))
    return image


def encode_still(format, megapixels, mode="RGB", **options):
    width = round((megapixels * 1e6 * 4 / 3) ** 0.5)
    return common.encode_image(
        make_textured_image(width, int(megapixels * 1e6 / width), mode), format, **options
    )


def encode_frames(format, frames, width, height, mode="RGB", **options):
    first, *rest = (
        make_textured_image(width, height, mode, seed) for seed in range(max(round(frames), 1))
    )
    return common.encode_image(
        first, format, save_all=True, append_images=rest, duration=40, **options
    )


def make_rotation_exif():
    exif = Image.Exif()
    exif[274] = 6
    return exif


def repeat_scans(jpeg, count):
    """Repeats the scan before the last, so that each copy comes while the image is incomplete."""
    last = jpeg.rindex(b"\xff\xda")
    before = jpeg.rindex(b"\xff\xda", 0, last)
    return jpeg[:before] + jpeg[before:last] * (count - 9) + jpeg[last:]


def make_progressive_jpeg(megapixels):
    side = int((megapixels * 1e6) ** 0.5)
    return common.encode_image(Image.new("RGB", (side, side), "grey"), progressive=True)


def make_png_chunk(name, body):
    return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)


def make_png(width, height, depth, color_type, rows, *chunks):
    header = make_png_chunk(
        b"IHDR", struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0)
    )
    pixels = make_png_chunk(b"IDAT", zlib.compress(rows, 2))
    return b"\x89PNG\r\n\x1a\n" + header + b"".join(chunks) + pixels + make_png_chunk(b"IEND", b"")


def make_linear_png(megapixels):
    side = int((megapixels * 1e6) ** 0.5)
    row = b"\4" + np.random.default_rng(0).bytes(2048) * (side // 256 + 1)
    gamma = make_png_chunk(b"gAMA", (100_000).to_bytes(4))
    return make_png(side, side, 16, 6, row[: 1 + 8 * side] * side, gamma)


def make_png_with_text(count, text):
    return make_png(
        1,
        1,
        8,
        0,
        b"\0\0",
        make_png_chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(text)) * count,
    )


def make_tiff_with_shared_profile(pages, size):
    profile = size.to_bytes(4) + PROFILE[4:].ljust(size - 4, b"\0")
    tags = [(256, 4, 1, 1), (257, 4, 1, 1), (258, 3, 1, 8), (262, 3, 1, 1), (273, 4, 1, 8)]
    tags += [(279, 4, 1, 1), (34675, 7, size, 8)]
    page = len(tags).to_bytes(2, "little") + b"".join(struct.pack("<HHII", *tag) for tag in tags)
    offsets = [8 + size + number * (len(page) + 4) for number in range(pages)] + [0]
    links = [offset.to_bytes(4, "little") for offset in offsets]
    return b"II*\0" + links[0] + profile + b"".join(page + link for link in links[1:])


def make_uniform_gif(frames, side):
    first, *rest = (Image.new("L", (side, side), number % 256) for number in range(frames))
    return common.encode_image(first, "GIF", save_all=True, append_images=rest)


def make_run_length_bmp(megabytes):
    runs = b"\1\1" * 4000 + b"\0\0"
    height = int(megabytes * 1e6 / len(runs))
    header = struct.pack("<IiiHHIIiiII", 40, 4000, height, 1, 8, 1, 0, 0, 0, 2, 0)
    return b"BM" + struct.pack("<III", 0, 0, 62) + header + bytes(4) + b"\x50" * 4 + runs * height


# Each takes a fraction of its full size, at which it is just within the limits.
ACCEPTED = {
    "JPEG, 210 MP, rotated": lambda scale: encode_still(
        "JPEG", 209 * scale, quality=60, exif=make_rotation_exif()
    ),
    "JPEG, progressive CMYK": lambda scale: encode_still(
        "JPEG", 209 * scale, "CMYK", quality=20, progressive=True
    ),
    "JPEG, 100 scans": lambda scale: repeat_scans(make_progressive_jpeg(195 * scale), 100),
    "JPEG, 100 arithmetic scans": lambda scale: repeat_scans(
        make_progressive_jpeg(16 * scale), 100
    ).replace(b"\xff\xc2", b"\xff\xca"),
    "PNG, a long strip": lambda scale: common.encode_image(
        make_textured_image(int(62_000 * scale), 512), "PNG"
    ),
    "PNG with alpha": lambda scale: encode_still("PNG", 120 * scale, "RGBA", compress_level=2),
    "PNG, 16-bit linear": lambda scale: make_linear_png(88 * scale),
    "PNG, 100,000 x 1": lambda scale: common.encode_image(make_textured_image(100_000, 1), "PNG"),
    "PNG, 200,000 XMP nodes": lambda scale: make_png_with_text(
        1, b"<x>" + b"<a/>" * int(199_000 * scale) + b"</x>"
    ),
    "WebP, lossy with alpha": lambda scale: encode_still(
        "WEBP", 49 * scale, "RGBA", quality=50, method=0
    ),
    "WebP, lossless": lambda scale: encode_still(
        "WEBP", 49 * scale, lossless=True, quality=0, method=0
    ),
    "AVIF with alpha": lambda scale: encode_still("AVIF", 49 * scale, "RGBA", quality=30, speed=10),
    "TIFF with alpha": lambda scale: encode_still(
        "TIFF", 115 * scale, "RGBA", compression="tiff_adobe_deflate"
    ),
    "TIFF, 500 pages": lambda scale: encode_frames(
        "TIFF", 500 * scale, 270, 195, compression="jpeg"
    ),
    "BMP, run lengths": lambda scale: make_run_length_bmp(31 * scale),
    "GIF, 500 frames": lambda scale: encode_frames("GIF", 500 * scale, 290, 215, "P"),
    "WebP, 500 frames": lambda scale: encode_frames("WEBP", 500 * scale, 235, 180, "RGBA"),
    "AVIF, 500 frames": lambda scale: encode_frames(
        "AVIF", 500 * scale, 245, 185, "RGBA", speed=10
    ),
}
REFUSED = {
    "JPEG, 20,000 scans": lambda _: repeat_scans(make_progressive_jpeg(16), 20_000),
    "JPEG, a million comments": lambda _: b"\xff\xd8" + b"\xff\xfe\0\2" * 1_000_000,
    "PNG, 1 x 100,000,000": lambda _: make_png(1, 100_000_000, 1, 0, bytes(200_000_000)),
    "PNG, a million chunks": lambda _: make_png(
        1, 1, 8, 0, b"\0\0", make_png_chunk(b"abCd", b"") * 1_000_000
    ),
    "PNG, 500 MB of XMP": lambda _: make_png_with_text(10, bytes(500_000_000)),
    "GIF, 500 frames of 489 x 489": lambda _: make_uniform_gif(500, 489),
    "GIF, 40 million blocks": lambda _: b"GIF89a\1\0\1\0\0\0\0!\xfe" + b"\1a" * 40_000_000,
    "TIFF, 500 pages sharing 4 MB": lambda _: make_tiff_with_shared_profile(500, 4_000_000),
}


def write_file(name, scale, path):
    path.write_bytes((ACCEPTED | REFUSED)[name](scale))


def protect(path):
    """Whether it was accepted, its seconds and gigabytes, and the estimates of both."""
    protector, data = Protector(preset="fast", device="cpu"), path.read_bytes()
    protector.warm_up()
    started = time.perf_counter()
    resource.setrlimit(resource.RLIMIT_CPU, (round(time.process_time()) + 2 * MAX_SECONDS,) * 2)
    # Address space is more than memory in use, so this is only a guard. The peak is checked below.
    resource.setrlimit(resource.RLIMIT_DATA, (2 * MAX_GIGABYTES * 10**9,) * 2)
    try:
        protector.protect_file(data)
    except BadImage as error:
        return str(error), time.perf_counter() - started, common.read_peak_gigabytes(), ""
    seconds, gigabytes = time.perf_counter() - started, common.read_peak_gigabytes()
    survey = protector.survey(data)
    return "accepted", seconds, gigabytes, f"{survey.seconds:.0f} s, {survey.memory / 1e9:.1f} GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="Run the rows whose names contain this.")
    parser.add_argument("--share", type=float, default=1, help="Of each accepted file's full size.")
    options = parser.parse_args()
    common.print_table(["File", "MB", "Outcome", "Seconds", "Peak GB", "Estimate", "Passes"], [])
    failures = 0
    with tempfile.TemporaryDirectory() as directory:
        for name in (name for name in REFUSED | ACCEPTED if options.only in name):
            path = Path(directory, "upload")
            common.run_in_subprocess(write_file, name, options.share, path)
            try:
                outcome, seconds, gigabytes, estimate = common.run_in_subprocess(protect, path)
            except BrokenProcessPool:
                outcome, seconds, gigabytes, estimate = "stopped", MAX_SECONDS, 0, ""
            max_seconds = MAX_SECONDS if name in ACCEPTED else MAX_REJECTION_SECONDS
            passes = (outcome == "accepted") == (name in ACCEPTED)
            passes &= seconds < max_seconds and gigabytes < MAX_GIGABYTES
            failures += not passes
            cells = [name, f"{path.stat().st_size / 1e6:.1f}", outcome, f"{seconds:.2f}"]
            cells += [f"{gigabytes:.2f}", estimate, "yes" if passes else "NO"]
            print(f"| {' | '.join(cells)} |", flush=True)
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
