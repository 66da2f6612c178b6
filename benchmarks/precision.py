"""A reduced precision is accurate if its normalized gradient has a cosine of 0.9 with float32's."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image, ImageOps

from atfs_sdk import Protector
from atfs_sdk.evaluate.metrics import to_tensor
from atfs_sdk.extractors import NAMED
from atfs_sdk.geometry.targets import create_target_image
from atfs_sdk.gradient.backends import load_backend
from atfs_sdk.gradient.device import resolve_device
from atfs_sdk.gradient.pgd import normalize_locally
from benchmarks import common


def compute_cosines(backends, photo, device):
    """Return the cosine for each loss, at the point where `strong` starts."""
    clean, start = (
        to_tensor(image).to(device) for image in (photo, Protector(preset="fast").protect(photo))
    )
    stripes = torch.from_numpy(create_target_image("stripes", photo.size[::-1])).to(device)
    cosines = []
    for reference in (None, clean, stripes):
        exact, reduced = (
            normalize_locally(
                backend.compute_gradient(
                    start,
                    start.new_zeros(())
                    if reference is None
                    else backend.extract_features(reference),
                )[1]
            )
            for backend in backends
        )
        cosines.append(float((exact * reduced).sum()))
    return cosines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--extractors", nargs="+", default=["sd", "sdxl"])
    parser.add_argument("--precision", default="bfloat16")
    parser.add_argument("--side", type=int, default=128)
    parser.add_argument("--device")
    args = parser.parse_args()
    device, precisions, rows = resolve_device(args.device), ("float32", args.precision), []
    photos = [
        ImageOps.fit(Image.open(path).convert("RGB"), (args.side,) * 2) for path in args.photos
    ]
    for name in args.extractors:
        extractor = replace(NAMED[name], precisions=precisions)
        backends = [load_backend(extractor, "torch", precision, device) for precision in precisions]
        by_loss = zip(*(compute_cosines(backends, photo, device) for photo in photos), strict=True)
        rows.append([name, *(f"{min(values):.2f} to {max(values):.2f}" for values in by_loss)])
    common.print_table(["Extractor", "Drain", "Repel", "Target"], rows)


if __name__ == "__main__":
    main()
