"""What the base install costs: its size, a whole command, a warm call, and a worker's memory.

Everything but the eager step is measured in a fresh environment, which has no torch.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from PIL import Image, ImageOps

from benchmarks import common

ROOT = Path(__file__).parents[1]
WORKER = """
import io, json, sys, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from PIL import Image
from atfs_sdk import Protector

def measure_seconds(call, data):
    start = time.perf_counter()
    call(data)
    return time.perf_counter() - start

def resave(data):
    Image.open(io.BytesIO(data)).save(io.BytesIO(), "JPEG", quality=90)

def measure_resident_megabytes(data):
    protect(data)
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) * 1024e-6

protect, figures = Protector().protect, {}
for name in ("small", "large"):
    data = Path(f"{name}.jpg").read_bytes()
    rounds = [[measure_seconds(call, data) for call in (protect, resave)] for _ in range(12)]
    figures[name] = [median(times) for times in zip(*rounds[1:])]
with ThreadPoolExecutor(2) as pool:  # as many at once as an adapter allows
    figures["memory"] = list(pool.map(measure_resident_megabytes, [data] * int(sys.argv[1])))
print(json.dumps(figures))
"""


def time_eager_step():
    step = common.create_eager_step((256, 256))
    return min(common.measure_seconds(step) for _ in range(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path, help="of 12 megapixels or more")
    parser.add_argument("--uploads", type=int, default=200)
    args = parser.parse_args()
    photo = Image.open(args.photo).convert("RGB")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)

        def run(*command):
            return subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE).stdout

        for label, size in [("small", (512, 512)), ("large", (4000, 3000))]:
            ImageOps.fit(photo, size).save(directory / f"{label}.jpg", quality=90)
        run(sys.executable, "-m", "venv", "--without-pip", "venv")
        run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "-q", ROOT)
        files = (path for path in (directory / "venv/lib").rglob("*") if path.is_file())
        megabytes = sum(path.stat().st_size for path in files) / 1e6
        command = ["venv/bin/atfs", "protect", "small.jpg", "-o"]
        process_seconds = median(
            common.measure_seconds(lambda n=n: run(*command, f"{n}.jpg")) for n in range(7)
        )
        figures = json.loads(run("venv/bin/python", "-c", WORKER, str(args.uploads)))
    eager = common.run_in_subprocess(time_eager_step)
    (small, _) = figures["small"]
    (large, plain) = figures["large"]
    quarter = args.uploads // 4
    peaks = [f"{max(figures['memory'][n * quarter :][:quarter]):.0f}" for n in range(4)]
    rows = [
        ["Installed size", f"{megabytes:.0f} MB"],
        ["`atfs protect` on one 512-pixel JPEG, whole process", f"{process_seconds:.2f} s"],
        ["A warm call at 512 pixels", f"{small:.2f} s, or {small / eager:.3f} eager steps"],
        ["A warm call at 12 megapixels", f"{large:.2f} s, or {large / plain:.1f} plain saves"],
        [f"Memory over {args.uploads} such uploads, by quarter", f"{', '.join(peaks)} MB"],
    ]
    common.print_table(["Measure", "Result"], rows)


if __name__ == "__main__":
    main()
