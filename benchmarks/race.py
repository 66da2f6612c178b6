"""How much sooner `strong` reaches the margin on SD of PhotoGuard's 100 steps, run eagerly.

Both use all of epsilon. `strong` is run with more and more steps until it reaches that margin, and
only its last run is counted. Times are CPU seconds, so use one thread.
"""

import argparse
import time
from pathlib import Path

import torch
from PIL import Image, ImageOps

from atfs_sdk import Protector
from atfs_sdk.evaluate.distortions import add_noise
from atfs_sdk.evaluate.metrics import measure_similarity
from atfs_sdk.evaluate.round_trip import run_editor
from atfs_sdk.evaluate.visibility import measure_visibility
from atfs_sdk.extractors import NAMED
from benchmarks import common
from benchmarks.strength import baselines


def time_call(protect, photo):
    start = time.process_time()
    return protect(photo), time.process_time() - start


def run_eager_photoguard(photo):
    vae = NAMED["sd"].load_autoencoder()

    def compute_gradient(x, step):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(vae.encode(x * 2 - 1).latent_dist.mode().square().sum(), x)[0]

    return time_call(lambda image: baselines.run_photoguard(image, loss=compute_gradient), photo)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--steps", type=int, nargs="+", default=[12, 20, 28, 40])
    args = parser.parse_args()
    photo = ImageOps.fit(Image.open(args.photo).convert("RGB"), (args.side, args.side))
    reference_output = run_editor(photo, NAMED["sd"])
    noise = measure_similarity(reference_output, run_editor(add_noise(photo, 6), NAMED["sd"]))[1]
    baseline_output, baseline_seconds = common.run_in_subprocess(run_eager_photoguard, photo)
    rows = []

    def add_row(name, protected, seconds):
        ms_ssim, psnr = measure_similarity(reference_output, run_editor(protected, NAMED["sd"]))
        figures = [
            noise - psnr,
            measure_visibility(photo, protected).blotch,
            seconds,
            baseline_seconds / seconds,
        ]
        rows.append([name, f"{ms_ssim:.3f}", *(f"{figure:.1f}" for figure in figures)])
        return psnr

    baseline_psnr = add_row("PhotoGuard, 100 eager steps", baseline_output, baseline_seconds)
    strong = Protector(preset="strong", extractors=["sd"], masking=False, device="cpu")
    strong.replace(steps=1).protect(photo)
    for steps in args.steps:
        run = time_call(strong.replace(steps=steps).protect, photo)
        if add_row(f"`strong`, {steps} steps", *run) <= baseline_psnr:
            break
    common.print_table(["Method", "MS-SSIM", "Margin", "Blotch", "Seconds", "Times sooner"], rows)


if __name__ == "__main__":
    main()
