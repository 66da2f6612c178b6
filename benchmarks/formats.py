"""Each format and kind of call, as a ratio to Pillow's plain decode and save of the same input.

Times are CPU seconds, the best of a few runs. "Outside" leaves out the engine, whose time hardly
grows past a megapixel. For a directory, that column gives the cores that were kept busy.
"""

import argparse
import io
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from atfs_sdk import Protector
from benchmarks import common

SIZES = {"small": (640, 480), "large": (4000, 3000)}
SAVE_OPTIONS = {
    "JPEG": {"quality": 90},
    "PNG": {"compress_level": 3},
    "WEBP": {"quality": 80},
    "AVIF": {"speed": 9},
    "TIFF": {"compression": "tiff_adobe_deflate"},
    "BMP": {},
}
OUTPUT_SIDES = [320, 1080, 2048]


class TimedProtector(Protector):
    """Accumulates the CPU seconds spent in the engine."""

    engine_seconds = 0.0

    def _perturb(self, *arguments):
        started = time.process_time()
        protected = super()._perturb(*arguments)
        TimedProtector.engine_seconds += time.process_time() - started
        return protected


def resave(data, format=None, sides=(None,)):
    """What a pipeline without protection does, with Pillow's defaults."""
    image = Image.open(io.BytesIO(data))
    image.load()
    format, outputs = format or image.format, []
    for side in sides:
        output = image.copy() if side else image
        if side:
            output.thumbnail((side, side), Image.Resampling.LANCZOS)
        options = {"save_all": True} if getattr(image, "is_animated", False) else {}
        if image.format == "GIF":
            output, *rest = (frame.convert("RGB") for frame in ImageSequence.Iterator(image))
            options["append_images"] = rest
        outputs.append(common.encode_image(output, format, **options))
    return outputs


def generate_cases(photo, directory):
    """Yield each row's name, the SDK's call and Pillow's. Both return their outputs."""
    protector = TimedProtector(preset="fast", device="cpu")
    jpeg = common.encode_image(photo, **SAVE_OPTIONS["JPEG"])

    def protect_as_list(data, **keywords):
        return [protector.replace(**keywords).protect(data)]

    for format, options in SAVE_OPTIONS.items():
        data = common.encode_image(photo, format, **options)
        yield format, partial(protect_as_list, data), partial(resave, data)
    for format in list(SAVE_OPTIONS)[1:]:
        protect = partial(protect_as_list, jpeg, output_format=format)
        yield f"JPEG to {format}", protect, partial(resave, jpeg, format)
    transparent = photo.copy()
    transparent.putalpha(Image.radial_gradient("L").resize(photo.size).point(lambda v: 600 - 3 * v))
    for format, options in [("PNG", SAVE_OPTIONS["PNG"]), ("WEBP", {})]:
        data = common.encode_image(transparent, format, **options)
        yield f"{format} with alpha", partial(protect_as_list, data), partial(resave, data)
    data = common.encode_image(photo, "WEBP", lossless=True, quality=0, method=0)
    yield "WEBP, lossless", partial(protect_as_list, data), partial(resave_lossless, data)
    exif = Image.Exif()
    exif[274] = 6
    data = common.encode_image(photo, exif=exif, **SAVE_OPTIONS["JPEG"])
    yield "JPEG, rotated", partial(protect_as_list, data), partial(resave, data)
    yield (
        "JPEG, max_side=1080",
        partial(protect_as_list, jpeg, max_side=1080),
        partial(resave, jpeg, None, [1080]),
    )
    yield (
        "protect_sizes",
        lambda: [result.data for result in protector.protect_sizes(jpeg, OUTPUT_SIDES)],
        partial(resave, jpeg, None, OUTPUT_SIDES),
    )
    for name, pixels in [("PIL image", photo), ("array", np.asarray(photo))]:
        yield name, lambda pixels=pixels: [protector.protect(pixels)][:0], partial(resave, jpeg)

    width, height, count = (160, 120, 10) if photo.width < 1000 else (480, 270, 30)
    scene = photo.resize((width + count, height))
    first, *rest = (scene.crop((left, 0, left + width, height)) for left in range(count))
    for format, output_format in [
        ("GIF", "PNG"),
        ("PNG", "PNG"),
        ("WEBP", "WEBP"),
        ("AVIF", "AVIF"),
    ]:
        data = common.encode_image(
            first, format, save_all=True, append_images=rest, duration=40, speed=9
        )
        name = f"{format}, {count} frames of {width} x {height}"
        yield name, partial(protect_as_list, data), partial(resave, data, output_format)

    frames = [first.copy() for _ in range(2 * count)]
    subject, palette = photo.resize((width // 3, height // 2)), first.quantize()
    for index, frame in enumerate(frames):
        frame.paste(subject.rotate(index), (width // 3, height // 4))
    first, *rest = (frame.quantize(palette=palette, dither=0) for frame in frames)
    data = common.encode_image(first, "GIF", save_all=True, append_images=rest, duration=40)
    name = f"GIF, {len(frames)} frames of {width} x {height}, static background"
    yield name, partial(protect_as_list, data), partial(resave, data, "PNG")

    paths = [Path(directory, f"{number}.jpg") for number in range(8)]
    for path in paths:
        path.write_bytes(jpeg)
    yield (
        "A directory of 8 JPEGs",
        lambda: [outcome.result.data for outcome in protector.protect_many(paths)],
        lambda: [output for path in paths for output in resave(path.read_bytes())],
    )


def resave_lossless(data):
    return [common.encode_image(Image.open(io.BytesIO(data)), "WEBP", lossless=True)]


def measure_best(call, runs):
    """Return the CPU seconds, those outside the engine, the wall seconds and the bytes written."""
    timings = []
    while len(timings) < runs and sum(cpu for cpu, *_ in timings) < 2:
        TimedProtector.engine_seconds, started, wall = 0.0, time.process_time(), time.perf_counter()
        written = sum(map(len, call()))
        cpu = time.process_time() - started
        timings.append(
            (cpu, cpu - TimedProtector.engine_seconds, time.perf_counter() - wall, written)
        )
    return min(timings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--only", default="", help="Run the rows whose names contain this.")
    parser.add_argument("--photo", type=Path, help="Your own photo, which is resized to each size.")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    TimedProtector(preset="fast", device="cpu").protect(common.make_sample_photo(64, 64))
    header = ["Input", "Size", "Plain ms", "Ours ms", "Ratio", "Outside", "Bytes, to plain"]
    common.print_table(header, [])
    for size in options.sizes:
        photo = common.make_sample_photo(*SIZES[size])
        if options.photo:
            photo = Image.open(options.photo).convert("RGB").resize(SIZES[size])
        with tempfile.TemporaryDirectory() as directory:
            for name, protect, baseline in generate_cases(photo, directory):
                if options.only not in name:
                    continue
                base, _, _, base_bytes = measure_best(baseline, options.runs)
                cpu, outside, wall, written = measure_best(protect, options.runs)
                # With threads, the process's clock cannot tell the engine from the rest.
                detail = (
                    f"{cpu / wall:.1f} cores" if "directory" in name else f"{outside / base:.1f}"
                )
                cells = [name, size, f"{base * 1000:.0f}", f"{cpu * 1000:.0f}", f"{cpu / base:.1f}"]
                cells += [detail, f"{written / base_bytes:.1f}" if written else ""]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
