import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from atfs_sdk.cli import main
from tests.models import make_tiny_extractor
from tests.support import run_python

EXTRACTOR = make_tiny_extractor(7)


def run_command(line):
    return CliRunner().invoke(main, line.split())


def test_doctor_reports_what_will_run_and_why():
    result = run_command("doctor --device cpu")
    assert result.exit_code == 0 and "fast with 0 steps, what auto means on a CPU" in result.output
    result = run_command(f"doctor --device cuda:99 --preset strong --load -e {__name__}:EXTRACTOR")
    assert result.exit_code == 1 and "sees no device 'cuda:99'" in result.output


def test_doctor_diagnoses_a_user_without_a_home_directory():
    code = """
import pwd
pwd.getpwuid = lambda uid: {}[uid]
from atfs_sdk.cli import main
main(["doctor", "--device", "cpu", "--preset", "fast"])"""
    unset = ("HOME", "XDG_CACHE_HOME", "ATFS_CACHE", "USER", "LOGNAME")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    report = run_python(code, env=environment)
    assert "Set ATFS_CACHE or HOME" in report and "fingerprint" in report


def test_download_loads_the_weights_or_reports_the_error(tmp_path):
    assert run_command("download").stdout == "sd: ready\nsdxl: ready\n"
    result = run_command(f"download -e diffusion={tmp_path}")
    assert result.exit_code == 2 and "Cannot load" in result.output


def test_a_hub_timeout_that_would_overflow_is_limited_to_one_day():
    code = "import atfs_sdk, huggingface_hub.constants as hub; print(hub.HF_HUB_ETAG_TIMEOUT)"
    environment = os.environ | {"HF_HUB_ETAG_TIMEOUT": "1500000000"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"86400\n"


def test_export_fills_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ATFS_CACHE", str(tmp_path))
    extractor = "-e tests.cli.test_setup_commands:EXTRACTOR"
    assert str(tmp_path) in run_command(f"export {extractor}").stdout
    report = run_command(
        f"doctor --load --device cpu --preset strong --backend onnx {extractor}"
    ).stdout
    assert "holds tiny7-float32-" in report and "onnx in float32" in report


def test_a_command_that_loaded_triton_exits_without_leak_warnings():
    pytest.importorskip("triton")
    code = "import triton; from atfs_sdk.cli import main; main(['inspect', '--help'])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
