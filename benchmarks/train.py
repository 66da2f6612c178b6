"""A short training run of a grain network: its speed and its memory."""

import argparse
from pathlib import Path

from PIL import Image

from benchmarks import common


def main():
    from atfs_sdk.settings import Settings
    from atfs_sdk.training import Recipe, Trainer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--crop", type=int, default=128)
    parser.add_argument("--updates", type=int, default=60)
    common.add_machine_options(parser)
    args = parser.parse_args()
    photos = [Image.open(path).convert("RGB") for path in args.photos]
    settings = Settings(extractors=[common.get_extractor("sd", args.seeded)], device=args.device)
    recipe = Recipe(steps=1 + args.updates, batch=args.batch, crop=args.crop)
    memory = common.MemoryMeter(args.device)

    def train(updates):
        for _ in range(updates):
            trainer.run_step()
        # Reading the weights waits for the device.
        if not all(weight.isfinite().all() for weight in trainer.network.parameters()):
            raise SystemExit("The network's weights are not finite.")

    with memory.measure():
        trainer = Trainer(settings, recipe, photos)
        train(1)
        rate = args.updates / common.measure_seconds(lambda: train(args.updates), args.clock)
    cells = [f"{value:.3g}" for value in (rate, rate * args.batch, memory.gigabytes)]
    header = ["Batch", "Crop", "Updates/s", "Crops/s", common.MemoryMeter.get_heading(args.device)]
    common.print_table(header, [[args.batch, args.crop, *cells]])


if __name__ == "__main__":
    main()
