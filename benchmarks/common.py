"""What the benchmarks share: the eager baseline step, sample photos, timing and memory."""

import io
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from atfs_sdk.extractors import NAMED


def add_machine_options(parser):
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeded", action="store_true", help="a tiny model with random weights")
    add_clock_option(parser)


def add_clock_option(parser):
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="count CPU time, for one thread on a busy machine",
    )


def get_extractor(name, seeded):
    """Return the named extractor, or a tiny seeded substitute if `seeded` is set."""
    if not seeded:
        return NAMED[name]
    from benchmarks import seeded as seeded_models

    return seeded_models.create_extractor(name)


def create_eager_step(size, device="cpu", dtype="float32", seeded=False):
    """Return one forward and backward pass through SD's encoder, as published attacks run it."""
    # The SDK sets it, and the baseline must not benefit.
    os.environ.pop("THP_MEM_ALLOC_ENABLE", None)
    import torch

    dtype, sd = getattr(torch, dtype), get_extractor("sd", seeded)
    model = torch.nn.Module.to(sd.module if seeded else sd.load_autoencoder(), device, dtype)
    encode = model if seeded else lambda x: model.encode(x).latent_dist.mode()
    pixels = torch.rand(1, 3, *size, device=device, dtype=dtype, requires_grad=True)

    def step():
        loss = encode(pixels * 2 - 1).float().square().sum()
        return float(torch.autograd.grad(loss, pixels)[0].flatten()[0])

    return step


def measure_seconds(call, clock=time.perf_counter):
    start = clock()
    call()
    return clock() - start


class MemoryMeter:
    """This process's peak: its resident memory on a CPU, and its allocations on a GPU.

    The driver's count includes ONNX Runtime and TensorRT, which torch's count misses. None of them
    releases memory. No other process may allocate on the GPU during `measure`.
    """

    def __init__(self, device):
        self._device, self._allocated_bytes = device, 0

    @staticmethod
    def get_heading(device):
        return "Peak GB" if device == "cpu" else "GPU GB"

    @contextmanager
    def measure(self):
        before = self._get_free_bytes()
        yield
        self._allocated_bytes += before - self._get_free_bytes()

    @property
    def gigabytes(self):
        return read_peak_gigabytes() if self._device == "cpu" else self._allocated_bytes / 1e9

    def _get_free_bytes(self):
        if self._device == "cpu":
            return 0
        import torch

        return torch.cuda.mem_get_info(self._device)[0]


def read_peak_gigabytes(pid="self", field="VmHWM"):
    """Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e9


def run_in_subprocess(function, *arguments):
    """Run in a fresh process, so that its cold start and peak memory are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def encode_image(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def make_sample_photo(width, height, path=None):
    """The astronaut, or the photo at `path`, at this size and with a camera's grain."""
    if path is None:
        from skimage.data import astronaut
    photo = Image.open(path).convert("RGB") if path else Image.fromarray(astronaut())
    pixels = np.array(ImageOps.fit(photo, (width, height)))
    rng = np.random.default_rng(0)
    for strip in np.array_split(pixels, height // 256 + 1):
        strip[...] = (strip + rng.integers(-6, 7, (*strip.shape[:2], 1), np.int16)).clip(0, 255)
    return Image.fromarray(pixels)


def format_markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    escaped = ((" ".join(str(cell).split()).replace("|", "\\|") for cell in line) for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped)


def print_table(header, rows):
    print(format_markdown(header, rows), flush=True)
