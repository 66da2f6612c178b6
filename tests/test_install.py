"""The package as users get it: outside the checkout, in a fresh environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.method.test_stored import STORED
from tests.support import ROOT, compute_difference, make_portrait


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def run_installed(request, tmp_path_factory):
    """Runs a program of a new environment, which has the base install and nothing else."""
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        run_command(
            sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", directory, ROOT
        )
        requirement = next(directory.glob("*.whl"))
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs a git checkout")
    process_options = {
        "cwd": directory,
        "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"},
    }
    run_command(sys.executable, "-m", "venv", "--without-pip", directory / "venv")
    pip = [sys.executable, "-m", "pip", "--python", directory / "venv/bin/python"]
    run_command(*pip, "install", "--no-compile", requirement, **process_options)

    def run_program(program, *arguments):
        command = [directory / "venv/bin" / program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, **process_options)

    return run_program


@pytest.mark.parametrize("options", [[], ["--network", STORED / "format-1.safetensors"]])
def test_the_base_install_protects_a_photo(run_installed, tmp_path, options):
    make_portrait().save(tmp_path / "a.png")
    process = run_installed(
        "atfs", "protect", tmp_path / "a.png", "-o", tmp_path / "b.png", *options
    )
    assert process.returncode == 0, process.stderr
    assert 3 <= compute_difference(Image.open(tmp_path / "b.png"), make_portrait()).max() <= 6


def test_the_base_install_has_no_torch_and_says_how_to_get_it(run_installed, tmp_path):
    hint = 'pip install "atfs-sdk[torch]"'
    assert "No module named 'torch'" in run_installed("python", "-c", "import torch").stderr
    assert "what auto means without the `torch` extra" in run_installed("atfs", "doctor").stdout
    code = """
import atfs_sdk
for keywords in [{"preset": "strong"}, {"preset": "paper"}, {"steps": 2}, {"device": "cuda"}]:
    try:
        atfs_sdk.Protector(**keywords)
    except atfs_sdk.ConfigurationError as error:
        print(error)
import atfs_sdk.evaluate"""
    process = run_installed("python", "-c", code)
    assert process.stdout.count(hint) == 4 and hint in process.stderr
    for command in (["train", tmp_path, "-o", "net"], ["verify", tmp_path, tmp_path], ["download"]):
        process = run_installed("atfs", *command)
        assert process.returncode == 2 and hint in process.stderr
    assert 'pip install "atfs-sdk[onnx]"' in run_installed("atfs", "export").stderr


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_bundle_of_ship_sh_works_after_a_move(tmp_path):
    extractor = "-e tests.cli.test_setup_commands:EXTRACTOR"
    script = f"""export/ship.sh "$0/built" {extractor} && mv "$0/built" "$0/moved"
        source "$0/moved/activate"
        atfs doctor --load --device cpu --preset strong --backend onnx {extractor}"""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    report = run_command("bash", "-ec", script, tmp_path, cwd=ROOT, env=os.environ | {"PATH": path})
    assert "moved/cache holds tiny7" in report and "onnx in float32" in report
