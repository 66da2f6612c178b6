"""What `atfs serve` adds to a call, and how it handles load while a worker is killed.

python -m benchmarks.service overhead
python -m benchmarks.service load
"""

import io
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed

import click
import numpy as np
import psutil
import requests
from PIL import Image

from atfs_sdk import AtfsError, Protector, RemoteProtector
from benchmarks.common import encode_image, make_sample_photo, print_table
from tests.service.servers import post_photo, run_serve_command


@click.group(help=__doc__)
def main():
    pass


@main.command("overhead")
@click.option("--size", type=(int, int), default=(4000, 3000), show_default=True)
@click.option("--rounds", default=15, show_default=True)
def measure_overhead(size, rounds):
    """Each round makes every kind of call once. CPU time counts the caller and the service."""
    photo, local = encode_image(make_sample_photo(*size), quality=92), Protector(preset="fast")
    with run_serve_command("--preset", "fast") as (url, process):
        remote, server = RemoteProtector(url), psutil.Process(process.pid)
        calls = {
            "Protector": lambda: local.protect(photo),
            "raw body": lambda: post_photo(url, photo).raise_for_status(),
            "multipart": lambda: requests.post(
                f"{url}/v1/protect", files={"file": photo}
            ).raise_for_status(),
            "RemoteProtector": lambda: remote.protect(photo),
        }

        def read_clocks():
            cpu = time.process_time() + sum(server.cpu_times()[:2])
            return np.array([time.perf_counter(), cpu])

        def measure_cost(call):
            before = read_clocks()
            call()
            return read_clocks() - before

        costs = np.array([[*map(measure_cost, calls.values())] for _ in range(1 + rounds)])[1:]
    seconds, added = np.median(costs, 0), np.median(costs / costs[:, :1] - 1, 0)
    print_table(
        [f"{size[0]} x {size[1]}", "Seconds", "CPU seconds", "Added time", "Added CPU time"],
        [
            [
                name,
                *(f"{value:.3f}" for value in seconds[index]),
                *(f"{value:+.1%}" for value in added[index]),
            ]
            for index, name in enumerate(calls)
        ],
    )


@main.command("load")
@click.option("--uploads", default=500, show_default=True)
@click.option("--clients", default=32, show_default=True)
@click.option("--side", default=128, show_default=True)
@click.option("--retries", default=2, show_default=True, help="0 shows every refusal.")
def measure_load(uploads, clients, side, retries):
    """Two workers, one of which gets SIGKILL after a third of the uploads.

    Every upload differs, and each response must be that upload, changed within epsilon.
    """
    base = np.asarray(make_sample_photo(side, side))

    def upload(index):
        pixels = base.copy()
        pixels[:4, :4] = np.random.default_rng(index).integers(0, 256, (4, 4, 3))
        try:
            result = remote.protect_file(encode_image(Image.fromarray(pixels), "PNG"))
        except AtfsError as error:
            return f"refused: {type(error).__name__}"
        max_difference = np.abs(np.asarray(Image.open(io.BytesIO(result.data)), int) - pixels).max()
        return "protected" if 0 < max_difference <= result.report.levels else "WRONG"

    with (
        run_serve_command("--preset", "fast", "--workers", 2) as (url, process),
        ThreadPoolExecutor(clients) as pool,
    ):
        remote, outcomes, memory = RemoteProtector(url, retries=retries), Counter(), []
        started = time.perf_counter()
        for future in as_completed([pool.submit(upload, index) for index in range(uploads)]):
            outcomes[future.result()] += 1
            workers = _list_workers(process)
            memory.append(max(worker.memory_info().rss for worker in workers) / 1e6)
            if len(memory) == uploads // 3:
                workers[-1].kill()
        seconds, alive = time.perf_counter() - started, len(_list_workers(process))
    fifths = (f"{statistics.median(part):.0f}" for part in np.array_split(memory, 5))
    print_table(
        ["Load", "Result"],
        [
            *sorted(outcomes.items()),
            ("seconds", f"{seconds:.0f}"),
            ("workers at the end", alive),
            ("largest worker's median MB, in each fifth of the run", ", ".join(fifths)),
        ],
    )
    if outcomes["WRONG"]:
        raise click.ClickException("A response was unprotected, or another caller's.")


def _list_workers(process):
    """The supervisor's living workers, oldest first."""
    children = psutil.Process(process.pid).children()
    command_lines = [child.as_dict(["cmdline"])["cmdline"] or [] for child in children]
    return [
        child
        for child, line in zip(children, command_lines, strict=True)
        if "--multiprocessing-fork" in line
    ]


if __name__ == "__main__":
    main()
