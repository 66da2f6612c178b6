"""Whole calls, from file to file, against the two-second target and the eager baseline."""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import common

SIZES = {"12MP": (4000, 3000), "120MP": (12_000, 10_000)}
BASELINE_STEPS = 100


def make_input(name, path):
    if name != "animation":
        size = SIZES.get(name) or (int(name),) * 2
        return common.encode_image(common.make_sample_photo(*size, path), quality=90)
    photo = common.make_sample_photo(720, 240, path).quantize()
    first, *rest = (photo.crop((left, 0, left + 320, 240)) for left in range(400))
    return common.encode_image(first, "GIF", save_all=True, append_images=rest, duration=40)


def time_eager_baseline(data, args):
    """Extrapolate a research script's seconds from one eager step on SD in each round."""
    size = Image.open(io.BytesIO(data)).size
    width, height = (round(length * min(512 / min(size), 1)) // 8 * 8 for length in size)
    step = common.create_eager_step((height, width), args.device, seeded=args.seeded)
    step_times = [common.measure_seconds(step, args.clock) for _ in range(1 + args.rounds)]
    return [step_time * (args.steps or BASELINE_STEPS) for step_time in step_times], None


def time_protector(data, row, args):
    """Each call's seconds from the cold one on, and photos a second."""
    from atfs_sdk import Protector

    preset, _, backend = row.partition(":")
    options = {"preset": preset, "device": args.device, "backend": backend or "auto"}
    if preset != "fast":
        extractors = [common.get_extractor(name, args.seeded) for name in args.extractors]
        options |= {"steps": args.steps, "extractors": extractors}
    protector = Protector(**options)
    times = [
        common.measure_seconds(lambda: protector.protect(data), args.clock)
        for _ in range(1 + args.rounds)
    ]
    if preset != "fast":  # The others take one photo at a time.
        return times, None
    photos, outcomes = [data] * 4 * args.rounds, []
    elapsed = common.measure_seconds(
        lambda: outcomes.extend(protector.protect_many(photos)), args.clock
    )
    return times, sum(not outcome.error for outcome in outcomes) / elapsed


def measure_row(data, row, args):
    memory = common.MemoryMeter(args.device)
    with memory.measure():
        times, rate = (
            time_eager_baseline(data, args) if row == "eager" else time_protector(data, row, args)
        )
    return times, rate, memory.gigabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    inputs = f"a square's side, animation, or one of {', '.join(SIZES)}"
    parser.add_argument("--inputs", nargs="+", default=["512", "12MP"], help=inputs)
    parser.add_argument("--photo", type=Path, help="what they show; default: the astronaut")
    parser.add_argument("--rows", nargs="+", default=["fast"], help="eager, then PRESET[:BACKEND]")
    parser.add_argument("--extractors", nargs="+", default=["sd", "sdxl"])
    parser.add_argument("--steps", type=int, help="for every row but fast")
    parser.add_argument("--rounds", type=int, default=9, help="warm calls")
    common.add_machine_options(parser)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    header = ["Input", "Preset", "Median s", "95th s", "Cold s", "Times eager"]
    common.print_table(
        [*header, common.MemoryMeter.get_heading(args.device), "Photos/s", "Within 2 s"], []
    )
    for name in args.inputs:
        data, eager = make_input(name, args.photo), None
        for row in args.rows:  # Each is printed at once, in case a later one fails.
            (cold, *warm), rate, peak = common.run_in_subprocess(measure_row, data, row, args)
            median, percentile_95 = np.percentile(warm, [50, 95])
            eager = median if row == "eager" else eager
            figures = [
                median,
                percentile_95 if warm[1:] else None,
                cold,
                eager and eager / median,
                peak,
                rate,
            ]
            cells = ["" if figure is None else f"{figure:.3g}" for figure in figures]
            print("|", " | ".join([name, row, *cells, "yes" if median <= 2 else "no"]), "|")


if __name__ == "__main__":
    main()
