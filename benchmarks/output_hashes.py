"""Print output hashes and fingerprints, to show that a refactoring changes no behavior.

Run `python -m benchmarks.output_hashes DIRECTORY` on two revisions and compare the lines. Hashes
are comparable only on one machine, with the same library versions and OMP_NUM_THREADS.
"""

import argparse
import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from click.testing import CliRunner
from PIL import Image

from atfs_sdk import AtfsError, Protector
from atfs_sdk.cli import main as atfs_command
from atfs_sdk.extractors import Custom


def make_extractor(name: str, seed: int, **options: Any) -> Custom:
    """Return a two-layer convolutional extractor with seeded weights."""
    torch.manual_seed(seed)
    layers = torch.nn.Conv2d(3, 6, 3, 2, 1), torch.nn.SiLU(), torch.nn.Conv2d(6, 4, 3, 2, 1)
    return Custom(torch.nn.Sequential(*layers), name=name, **options)


REPELLED = make_extractor("repelled", 0, side=64)
DRAINED = make_extractor("drained", 1, side=128, aim="drain")
SQUARE = make_extractor("square", 2, side=32, framing="square")

_PGD = {"steps": 8, "extractors": [REPELLED, (DRAINED, 0.5), SQUARE]}
PROTECTION_CASES: dict[str, dict[str, Any]] = {
    "fast float32": {"preset": "fast", "precision": "float32"},
    "fast torch": {"preset": "fast", "backend": "torch"},
    "fast stripes": {"preset": "fast", "target": "stripes"},
    "fast survive_jpeg": {"preset": "fast", "survive_jpeg": 80},
    "strong": {"preset": "strong", **_PGD},
    "strong early stopping": {"preset": "strong", "extractors": [REPELLED]},
    "strong unmasked": {"preset": "strong", "masking": False, **_PGD},
    "strong stripes": {"preset": "strong", "target": "stripes", **_PGD},
    "strong survive_jpeg": {"preset": "strong", "survive_jpeg": 80, **_PGD},
    "paper": {"preset": "paper", **_PGD},
}
TRAINING_CASES = {
    "grain": "--set film 0.5 --set smooth 0.5",
    "grain survive_jpeg": "--survive-jpeg 80 --set unmasked 0.5 --set batch 2",
    "pattern": "--target stripes --set fine 0.5 --set grey 0.3",
    "pattern survive_jpeg": "--target stripes --survive-jpeg 80 --set push 1",
}


def make_image(width: int, height: int) -> Image.Image:
    """Return a seeded RGB image whose left half is smooth and whose right half is textured."""
    rng = np.random.default_rng(0)
    smooth = Image.fromarray(rng.integers(30, 225, (4, 5, 3), np.uint8)).resize((width, height))
    noise = rng.integers(-25, 26, (height, width, 3)) * (np.arange(width) > width // 2)[:, None]
    return Image.fromarray((np.asarray(smooth) + noise).clip(0, 255).astype(np.uint8))


def hash_bytes(data: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `data`."""
    return hashlib.sha256(data).hexdigest()[:16]


def hash_protection(protector: Protector, source: bytes | Image.Image) -> str:
    """Return the output's hash and fingerprint, or the name of the error's class."""
    try:
        result = protector.protect_file(source)
    except AtfsError as error:
        return type(error).__name__
    data = result.data
    if result.format == "AVIF":  # An animated file's header holds its creation time.
        data = data[data.index(b"mdat") :]
    return f"{hash_bytes(data)} {result.report.fingerprint}"


def hash_training(options: str) -> str:
    """Run four steps of `atfs train` with `options`, and return the hash of the float32 weights."""
    with tempfile.TemporaryDirectory() as directory:
        make_image(200, 160).save(Path(directory, "photo.png"))
        output_path = Path(directory, "network")
        arguments = ["train", directory, "-o", str(output_path), "--steps", "4", "--device", "cpu"]
        for extractor in ("REPELLED", "DRAINED@0.7", "SQUARE"):
            arguments += ["-e", f"{__name__}:{extractor}"]
        result = CliRunner().invoke(atfs_command, arguments + f"--set crop 32 {options}".split())
        if result.exit_code:
            raise SystemExit(f"atfs train {options} failed: {result.exception!r} {result.output}")
        weights = torch.load(f"{output_path}.checkpoint")["network"].values()
        return hash_bytes(b"".join(tensor.numpy().tobytes() for tensor in weights))


def generate_lines(paths: Sequence[Path]) -> Iterator[str]:
    """Yield a line for each of `paths` with the default preset, then one for each seeded case."""
    default_protector = Protector(device="cpu")
    for path in paths:
        yield f"{path.name}: {hash_protection(default_protector, path.read_bytes())}"
    for name, options in PROTECTION_CASES.items():
        protector = Protector(device="cpu", output_format="PNG", **options)
        for image in (make_image(75, 53).convert("L"), make_image(230, 200)):
            yield f"{name}, {image.mode}: {hash_protection(protector, image)}"
    for name, arguments in TRAINING_CASES.items():
        yield f"train {name}: {hash_training(arguments)}"


def main() -> None:
    """Parse the command line and print the hashes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="Files to protect with the default preset.")
    parser.add_argument("--max-bytes", type=int, help="Skip files that are larger than this.")
    arguments = parser.parse_args()
    paths = [path for path in sorted(arguments.directory.iterdir()) if path.is_file()]
    if arguments.max_bytes is not None:
        paths = [path for path in paths if path.stat().st_size <= arguments.max_bytes]
    for line in generate_lines(paths):
        print(line, flush=True)


if __name__ == "__main__":
    main()
