"""The adapters under load. Every server here is started on loopback, and stopped at the end."""

import argparse
import os
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import requests

from atfs_sdk import Protector
from benchmarks import common
from tests.integrations.aws import Aws
from tests.support import decode_image, find_free_port, run_process, wait_until


def measure_overhead():
    """What an adapter adds to a request, in CPU time, beside the same app without it."""
    from benchmarks.web_apps import APPS, encode_form

    protector_times = []

    class TimedProtector(Protector):
        def protect_file(self, photo, **options):
            start = time.process_time()
            result = super().protect_file(photo, **options)
            protector_times.append(time.process_time() - start)
            return result

    def measure_outside_protector(send, *request):
        """The least CPU time of a request, less that in `protect_file`."""
        times = []
        for _ in range(5 if len(request[0]) > 9999 else 50):
            before, start = len(protector_times), time.process_time()
            send(*request)
            times.append(time.process_time() - start - sum(protector_times[before:]))
        return min(times)

    protector = TimedProtector()
    photos = [
        common.encode_image(common.make_sample_photo(*size), quality=90)
        for size in [(512, 512), (4000, 3000)]
    ]
    protector.protect(photos[0])
    video = encode_form(
        b"\0\0\0\x18ftypmp42" + np.random.default_rng(0).bytes(100_000_000), "a.mp4"
    )
    rows = []
    for name, build in APPS.items():
        plain, protected, row = build(None), build(protector), [name]
        for photo in photos:
            protector_times.clear()
            request = encode_form(photo, "a.jpg")
            added = measure_outside_protector(protected, *request) - measure_outside_protector(
                plain, *request
            )
            row.append(f"{added * 1000:.0f} ms, {added / min(protector_times):.1%}")
        for request in [(b'{"a": 1}', "application/json"), video]:
            if name == "Django form and field":
                row.append("")
                continue
            with_adapter = measure_outside_protector(protected, *request)
            without_adapter = measure_outside_protector(plain, *request)
            added = with_adapter - without_adapter
            row.append(f"{added * 1000:.1f} ms, {with_adapter / without_adapter:.1f}x")
        rows.append(row)
    common.print_table(["Adapter", "512 pixels", "12 megapixels", "JSON", "100 MB video"], rows)


def measure_load():
    """200 uploads from 16 clients to the FastAPI example. One in ten is truncated."""
    data = common.encode_image(common.make_sample_photo(512, 512), quality=90)
    port = find_free_port()
    server = ["uvicorn", "integrations.fastapi_app.app:app", "--port", port, "--log-level", "error"]
    with (
        tempfile.TemporaryDirectory() as media,
        run_process(*server, port=port, env=os.environ | {"MEDIA": media}) as process,
    ):

        def upload(index):
            photo = data[:5000] if index % 10 == 9 else data
            response = requests.post(
                f"http://127.0.0.1:{port}/", files={"photo": photo}, timeout=120
            )
            return response.status_code, common.read_peak_gigabytes(process.pid, "VmRSS")

        start = time.perf_counter()
        with ThreadPoolExecutor(16) as pool:
            statuses, memory = zip(*pool.map(upload, range(200)), strict=True)
        rate = statuses.count(200) / (time.perf_counter() - start)
        stored = [path.read_bytes() for path in Path(media).iterdir()]
    print(f"{dict(Counter(statuses))}. Stored {len(stored)}, {stored.count(data)} unprotected.")
    print(
        "Resident GB in each quarter:", *(f"{max(part):.2f}" for part in np.array_split(memory, 4))
    )
    print(f"{rate:.2f} a second: {1e6 / 86_400 / rate:.1f} such machines for a million a day.")


def measure_recovery():
    """200 queued objects on moto, with the worker killed three times."""
    port, photo = find_free_port(), common.make_sample_photo(64, 64)
    os.environ.update(
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
    )
    silenced = {"stderr": subprocess.DEVNULL}
    with run_process("moto.server", "-H", "127.0.0.1", "-p", port, port=port, **silenced):
        aws, data = Aws(f"http://127.0.0.1:{port}"), common.encode_image(photo, "PNG")
        aws.enable_versioning()
        queue = aws.create_notified_queue("in/")
        for index in range(200):
            aws.put(f"in/{index}", data)
        for output_count in (40, 90, 150, None):
            with run_process(
                "atfs_sdk", "worker", queue, "-o", aws.output, "--visibility", 5, **silenced
            ) as worker:
                wait_until(
                    lambda output_count=output_count: (
                        time.sleep(0.5)
                        or (
                            len(aws.keys("out/")) >= output_count
                            if output_count
                            else not aws.count_messages(queue)
                        )
                    ),
                    600,
                )
                worker.kill()
        outputs = Counter(aws.get(key) for key in aws.keys("out/"))
        write_count = len(aws.list_versions("out/in/"))
        expected = np.asarray(Protector().protect(photo))
        correct_count = sum(
            count
            for output, count in outputs.items()
            if np.array_equal(decode_image(output), expected)
        )
        print(f"{outputs.total()} outputs, {correct_count} protected once, {write_count} writes")


if __name__ == "__main__":
    parts = {"overhead": measure_overhead, "load": measure_load, "kills": measure_recovery}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
