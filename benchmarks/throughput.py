"""Photos per second with `fast`, in a loop, in `protect_many` and through the service."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from atfs_sdk import Protector, RemoteProtector
from benchmarks import common
from tests.service.servers import run_serve_command


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--photo", type=Path, help="default: the astronaut")
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--count", type=int, default=40, help="photos in each timed run")
    parser.add_argument("--workers", type=int, default=1, help="of the service")
    args = parser.parse_args()
    image = common.make_sample_photo(args.side, args.side, args.photo)
    variants = [
        common.encode_image(image.rotate(90 * quarter_turns), quality=90)
        for quarter_turns in range(4)
    ]
    photos = [variants[index % len(variants)] for index in range(args.count)]

    def measure_rate(protect_all):
        protect_all()  # Every worker loads its network and compiles its kernels.
        return args.count / common.measure_seconds(protect_all)

    protector = Protector(preset="fast", device=args.device)
    rates = {
        "a loop over `protect`": measure_rate(lambda: [*map(protector.protect, photos)]),
        "`protect_many`": measure_rate(
            lambda: [outcome.result.data for outcome in protector.protect_many(photos)]
        ),
    }
    options = ["--preset", "fast", "--device", args.device, "--workers", args.workers]
    with run_serve_command(*options) as (url, _), ThreadPoolExecutor(4 * args.workers) as pool:
        remote = RemoteProtector(url)
        rates[f"the service, {args.workers} workers"] = measure_rate(
            lambda: [*pool.map(remote.protect, photos)]
        )
    baseline = next(iter(rates.values()))
    rows = [[name, f"{rate:.3g}", f"{rate / baseline:.1f}"] for name, rate in rates.items()]
    common.print_table([f"JPEGs of {args.side} pixels", "Photos/s", "Times the loop"], rows)


if __name__ == "__main__":
    main()
