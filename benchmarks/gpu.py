"""The GPU's tests, benchmarks and a short training run, on SD's and SDXL's real weights.

Each part runs in a process of its own, under a time limit. One that fails does not stop the rest.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from atfs_sdk.extras import has_extra, import_onnxruntime

ROOT = Path(__file__).parents[1]
TOTAL_TIMEOUT_SECONDS = 470
CUDA = "CUDAExecutionProvider"
PHOTO = "docs/demo.jpg"


def list_parts(args):
    """Yield each part's name, timeout and Python arguments. Those likeliest to hang come last."""
    tests = "-m pytest -q --noconftest -p no:cacheprovider tests/method/test_gpu.py -k"
    common_options = f"--device {args.device}" + " --seeded" * args.tiny
    throughput = f"-m benchmarks.throughput --device {args.device} --photo {PHOTO}"
    step = f"-m benchmarks.step {common_options} --peak {args.peak}"
    calls = f"-m benchmarks.calls {common_options} --photo {PHOTO} --rows eager fast strong paper"
    train = f"-m benchmarks.train {common_options} {PHOTO}"
    if args.tiny:
        step += " --sides 32 --rounds 1 --rows eager:float32"
        calls += " --inputs 32 --steps 2 --rounds 1"
        train += " --batch 2 --crop 32 --updates 2"
        throughput += " --side 64 --count 4"
    else:
        half = "float32" if args.device == "cpu" else "float16"
        step += f" --sides 512 --rounds 20 --rows eager:{half}"
        calls += " --inputs 512 --rounds 3"
        throughput += " --count 600 --workers 6"
    yield "tests on torch", 80, f"{tests} test_torch"
    yield "a step on torch", 50, f"{step} auto:auto"
    yield "whole calls", 130, calls
    yield "throughput", 90, throughput
    yield "training", 50, train
    providers = import_onnxruntime().get_available_providers()
    for backend, seconds in [("onnx", 100), ("tensorrt", TOTAL_TIMEOUT_SECONDS)]:
        if args.device == "cpu" or not has_extra(backend) or CUDA not in providers:
            print(f"{backend} is left out: it needs a GPU and ONNX Runtime's GPU build.")
            continue
        yield f"tests on {backend}", 80, f"{tests} {backend}"
        yield f"a step on {backend}", seconds, f"{step} {backend}:auto"


def run_part(arguments, seconds, environment):
    """Return the part's status. Its whole process group is killed, which frees the GPU."""
    command = [sys.executable, "-u", *arguments]
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True) as process:
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return "ran out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return f"failed with {code}" if code else "passed"


def run_all(parts, total_timeout, environment):
    """Return each part's name, status and seconds."""
    deadline, results = time.monotonic() + total_timeout, []
    for name, seconds, arguments in parts:
        print(f"\n## {name}\n", flush=True)
        start = time.monotonic()
        timeout = min(seconds, deadline - start)
        status = run_part(arguments, timeout, environment) if timeout > 0 else "not started"
        results.append((name, status, time.monotonic() - start))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="only show that each part runs")
    parser.add_argument("--peak", type=float, default=989, help="the card's TFLOP/s (an H100's)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        variables = {"ATFS_CACHE": cache, "TEST_DEVICE": args.device}
        # The limits are a GPU's, not a busy CPU's.
        min_timeout = TOTAL_TIMEOUT_SECONDS if args.tiny else 0
        commands = [
            (name, max(limit, min_timeout), line.split()) for name, limit, line in list_parts(args)
        ]
        results = run_all(commands, TOTAL_TIMEOUT_SECONDS, os.environ | variables)
    print("\n## Summary\n")
    for name, status, seconds in results:
        print(f"{name}: {status} ({seconds:.0f} s)")
    sys.exit(any(status != "passed" for _, status, _ in results))


if __name__ == "__main__":
    main()
