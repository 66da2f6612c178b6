"""Measure strength and visibility. Each table is printed, and its figures go to OUT/NAME.jsonl.

docs/paper.md describes the tables, the photos and the models.
"""

import argparse
import shlex
import sys
import time
from dataclasses import fields, replace
from pathlib import Path

import torch

from atfs_sdk.gradient.device import resolve_device
from benchmarks.strength import figures
from benchmarks.strength.comparisons import Comparison
from benchmarks.strength.context import RunContext
from benchmarks.strength.tables import TABLES


def parse_arguments(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks.strength", description=__doc__)
    add = parser.add_argument
    add("tables", nargs="+", choices=TABLES, metavar="TABLE", help=", ".join(TABLES))
    add(
        "--photos",
        type=Path,
        nargs="+",
        required=True,
        help="directories; labels.csv is in the first",
    )
    add("--models", type=Path, help="the directory of the small models' weights")
    add("--names", nargs="+", help="other photos than each table's own")
    add("--side", type=int, help="another short side than each table's own")
    add("--steps", type=int, help="for every method that takes steps")
    add("--stargan", type=Path, help="the authors' v1 or v2 checkpoint, in CartoonGAN's place")
    add("--vq", type=Path, help="the directory of a diffusers VQModel, in the VQ-VAE's place")
    add("--pipeline", help="Stable Diffusion 1.x, for SDEdit and DreamBooth")
    add("--il-niqe", action="store_true", help="needs the il-niqe extra, which is non-commercial")
    add("--pdq", action="store_true", help="among the hashes; needs the pdq extra")
    add(
        "--controls-only",
        action="store_true",
        help="only fill the cache of clean and noisy outputs",
    )
    add("--out", type=Path, default=Path("out"))
    return parser.parse_args(arguments)


def apply_overrides(table, args):
    uploads = table.uploads
    uploads = replace(
        uploads, names=tuple(args.names or uploads.names), side=args.side or uploads.side
    )
    methods = (
        replace(method, steps=method.steps and (args.steps or method.steps))
        for method in table.methods
    )
    return replace(table, uploads=uploads, methods=tuple(dict.fromkeys(methods)))


def format_command(name, args):
    """Return the command that reproduces this table, without the paths that every table needs."""
    words = ["python", "-m", "benchmarks.strength", name]
    for option in ("side", "steps", "stargan", "vq", "pipeline"):
        if value := getattr(args, option):
            words += [f"--{option}", Path(str(value)).name]
    words += ["--il-niqe"] * args.il_niqe + ["--pdq"] * (args.pdq and name == "hashes")
    return shlex.join(words + (["--names", *args.names] if args.names else []))


def main(arguments=None):
    args = parse_arguments(arguments)
    context = RunContext(**{field.name: getattr(args, field.name) for field in fields(RunContext)})
    machine = {"device": resolve_device(None).type, "threads": torch.get_num_threads()}
    for name in args.tables:
        table, start = apply_overrides(TABLES[name], args), time.process_time()
        if not args.controls_only:
            run = {"command": format_command(name, args), "photos": str(table.uploads)}
            run |= machine | {"torch": torch.__version__}
            figures.save_records(args.out, name, run, table.measure(context))
            print(f"## {name}\n\n{figures.format_table(args.out, name)}", flush=True)
        elif isinstance(table, Comparison):
            table.cache_controls(context)
        print(f"{name}: {time.process_time() - start:.0f} CPU seconds", file=sys.stderr)


if __name__ == "__main__":
    main()
