"""`atfs backfill` on a SeaweedFS bucket: its memory, and its throughput beside `protect_many`.

python -m benchmarks.backfill --count 10000 --side 256

The server shares the machine's cores, so its CPU time is listed apart. Run `make seaweedfs` first.
"""

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil
from PIL import Image

from atfs_sdk import Protector
from benchmarks import seaweedfs

PHOTO = Path(__file__).parents[1] / "examples/astronaut.jpg"


def create_photos(side):
    """Sixteen crops, as JPEG files of `side` pixels a side."""
    photo, files = Image.open(PHOTO), []
    for offset in range(0, 128, 8):
        file = io.BytesIO()
        photo.resize((side, side), box=(offset, 0, offset + 384, 384)).save(
            file, "JPEG", quality=88
        )
        files.append(file.getvalue())
    return files


def measure_protect_many(photos, count):
    """Return the wall-clock and CPU seconds for each photo."""
    protector = Protector(preset="fast")
    protector.protect(photos[0])
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    for outcome in protector.protect_many(islice(cycle(photos), count)):
        if outcome.error:
            raise outcome.error
    return (time.perf_counter() - wall_start) / count, (time.process_time() - cpu_start) / count


def get_cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def measure_backfill(endpoint, count):
    """Return the wall-clock and CPU seconds for each object, and the memory samples.

    A sample is the number of finished objects and the resident bytes of all its processes.
    """
    environment = os.environ | {name.upper(): key for name, key in seaweedfs.CREDENTIALS.items()}
    environment |= {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    environment.pop("AWS_SESSION_TOKEN", None)
    samples, cpu_seconds, statuses = [], {}, Counter()
    with tempfile.NamedTemporaryFile("r") as manifest:
        command = [sys.executable, "-m", "atfs_sdk", "backfill", "s3://intake", "-o", "s3://public"]
        command += ["--preset", "fast", "--manifest", manifest.name]
        start = time.perf_counter()
        backfill = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        while backfill.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [backfill, *backfill.children(recursive=True)]
                cpu_seconds |= {process.pid: get_cpu_seconds(process) for process in processes}
                statuses.update(json.loads(line)["status"] for line in manifest)
                memory = sum(process.memory_info().rss for process in processes)
                samples.append((statuses.total(), memory))
            time.sleep(0.5)
        wall_seconds = time.perf_counter() - start
        statuses.update(json.loads(line)["status"] for line in manifest)
    if statuses != {"protected": count}:
        sys.exit(f"Expected {count} protected objects, not {dict(statuses)}.")
    return wall_seconds / count, sum(cpu_seconds.values()) / count, samples


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--side", type=int, default=256)
    arguments = parser.parse_args()
    count, photos = arguments.count, create_photos(arguments.side)
    baseline_count = max(count // 20, 20)
    with seaweedfs.run_server() as (endpoint, server_pid):
        client, server = seaweedfs.create_client(endpoint), psutil.Process(server_pid)
        for bucket in ("intake", "public"):
            client.create_bucket(Bucket=bucket)
        for index, photo in zip(range(count), cycle(photos)):
            client.put_object(Bucket="intake", Key=f"{index % 100}/{index}.jpg", Body=photo)
        baselines = [measure_protect_many(photos, baseline_count)]
        server_start = get_cpu_seconds(server)
        wall_seconds, cpu_seconds, samples = measure_backfill(endpoint, count)
        server_seconds = (get_cpu_seconds(server) - server_start) / count
        baselines.append(measure_protect_many(photos, baseline_count))
    baseline_wall, baseline_cpu = map(statistics.mean, zip(*baselines, strict=True))
    print(f"{count} JPEGs of {arguments.side} pixels a side, on {os.cpu_count()} cores")
    print(f"protect_many: {1 / baseline_wall:.1f} a second, {baseline_cpu * 1000:.0f} CPU ms each")
    print(f"backfill: {1 / wall_seconds:.1f} a second, {cpu_seconds * 1000:.0f} CPU ms each")
    print(f"SeaweedFS: {server_seconds * 1000:.0f} CPU ms each")
    print(f"Throughput for each CPU second, of protect_many's: {baseline_cpu / cpu_seconds:.0%}")
    for percent in (10, 50, 100):
        peak = max((size for done, size in samples if done <= count * percent / 100), default=0)
        print(f"Peak memory of all processes up to {percent}% of the objects: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
