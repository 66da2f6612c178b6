import os
import subprocess
import sys

import numpy as np
import psutil
import torch

from benchmarks import common, gpu, offline
from tests.support import ROOT


def test_every_part_runs_on_a_cpu_with_no_diffusers(tmp_path):
    absent = ["diffusers", "skimage", "onnx", "onnxscript"]
    hide = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    (tmp_path / "sitecustomize.py").write_text(hide)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "benchmarks.gpu", "--device", "cpu", "--tiny"]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    for expected_text in (
        "tests on torch: passed",
        "| 32 | auto, auto",
        "| 32 | paper",
        "Crops/s",
        "throughput: passed",
        "training: passed",
    ):
        assert expected_text in result.stdout


def test_a_part_that_fails_or_hangs_is_killed_and_the_rest_still_run(tmp_path):
    pid_path = tmp_path / "pid"
    hang = f"import os; os.system('echo $$ > {pid_path}; exec sleep 600')"
    parts = [("a", 60, ["-c", "1 / 0"]), ("b", 2, ["-c", hang]), ("c", 60, ["-c", "pass"])]
    statuses = [status for _, status, _ in gpu.run_all(parts, 200, os.environ)]
    assert statuses == ["failed with 1", "ran out of time", "passed"]
    try:
        assert psutil.Process(int(pid_path.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return


def test_the_whole_run_has_a_deadline():
    parts = [(name, 600, ["-c", "import time; time.sleep(600)"]) for name in "ab"]
    statuses = [status for _, status, _ in gpu.run_all(parts, 0.2, os.environ)]
    assert statuses == ["ran out of time", "not started"]


def test_gpu_memory_counts_only_this_process(monkeypatch):
    free = [70e9]
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free[0], 80e9))
    memory = common.MemoryMeter("cuda")
    for own_bytes, other_bytes in [(3e9, 20e9), (1e9, -5e9)]:
        with memory.measure():
            free[0] -= own_bytes
        free[0] -= other_bytes
    assert memory.gigabytes == 4 and "GPU" in memory.get_heading("cuda")


def test_packed_weights_are_int8_and_within_half_a_step_of_each_channel():
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((64, 64, 3, 3), np.float32)
    weight *= np.geomspace(1e-3, 1, 64, dtype=np.float32).reshape(-1, 1, 1, 1)
    packed = offline.quantize_weights({"weight": weight, "bias": weight[:, 0, 0, 0]})
    restored = offline.dequantize_weights(packed)
    assert packed["weight"].dtype == np.int8 and restored.keys() == {"weight", "bias"}
    assert np.array_equal(restored["bias"], weight[:, 0, 0, 0])
    errors = np.abs(restored["weight"] - weight).max((1, 2, 3))
    assert (errors <= np.abs(weight).max((1, 2, 3)) / 253).all()
