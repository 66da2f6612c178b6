"""Networks and checkpoints as released versions wrote them, with the outputs that they gave."""

import shutil

import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import load_file

from atfs_sdk import Protector
from atfs_sdk.cli import main
from tests.models import make_tiny_extractor
from tests.support import ROOT, compute_difference, make_portrait

STORED = ROOT / "tests" / "stored" / "training"
FIRST, SECOND = make_tiny_extractor(0, side=64), make_tiny_extractor(1, side=128)


@pytest.mark.parametrize("name", ["small", "odd", "grey", "fine", "large"])
def test_a_format_1_network_gives_the_output_that_it_gave(name):
    protector = Protector(preset="fast", network=STORED / "format-1.safetensors", masking=False)
    photo, expected = (Image.open(STORED / f"{name}{suffix}.png") for suffix in ("", "-protected"))
    difference = compute_difference(protector.protect(photo), expected)
    # Unless the sides are multiples of 8, the perturbation is resized, with different rounding.
    assert difference.max() <= 2 and difference.mean() < (0.07 if name == "odd" else 0.002)
    assert compute_difference(photo, expected).mean() > 1


@pytest.mark.parametrize("name", ["small", "odd", "grey"])
def test_a_format_2_network_gives_the_output_that_it_gave(name):
    protector = Protector(preset="fast", network=STORED / "format-2.safetensors")
    photo, expected = (Image.open(STORED / f"{name}{suffix}.png") for suffix in ("", "-format-2"))
    difference = compute_difference(protector.protect(photo), expected)
    assert difference.max() <= 1 and difference.mean() < 0.002
    assert compute_difference(photo, expected).mean() > 1


def run_train_command(directory, *options):
    make_portrait(200, 160).save(directory / "a.png")
    extractors = ["-e", f"{__name__}:FIRST", "-e", f"{__name__}:SECOND"]
    command = ["train", str(directory), "-o", str(directory / "net"), *extractors, *options]
    return CliRunner().invoke(main, command).output


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_checkpoint_loads_completely_and_resumes_its_run(tmp_path, version):
    stored = shutil.copy(STORED / f"format-{version}.checkpoint", tmp_path / "net.checkpoint")
    before = torch.load(stored)
    assert "after 4 steps" in run_train_command(tmp_path, "--steps", "4")
    dtype = torch.float16 if version == 3 else torch.float32  # Grain is exported in float16.
    expected = {name: weight.to(dtype) for name, weight in before["network"].items()}
    torch.testing.assert_close(load_file(tmp_path / "net"), expected)
    assert "after 6 steps" in run_train_command(tmp_path, "--steps", "6")
    assert before["identity"].items() <= torch.load(stored)["identity"].items()
    assert Protector(network=tmp_path / "net", target=before["identity"]["target"]).protect(
        make_portrait()
    )
    torch.save(before | {"version": 4}, stored)
    assert "newer atfs-sdk" in run_train_command(tmp_path)


def test_a_format_1_network_can_be_trained_further(tmp_path):
    start = str(STORED / "format-1.safetensors")
    assert "after 1 steps" in run_train_command(
        tmp_path, "--network", start, "--steps", "1", "--set", "crop", "32"
    )
