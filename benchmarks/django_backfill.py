"""Throughput and memory of `manage.py atfs_protect` on PostgreSQL, beside `protect_many`.

    python -m benchmarks.django_backfill --rows 10000 --side 64

It starts its own PostgreSQL on loopback, and needs `pg_config` and psycopg. The baseline protects
a tenth as many files before the command and again after it, and writes each output to a file.
"""

import argparse
import io
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import django
import psutil
from django.conf import settings
from django.core.management import call_command
from django.db import connection, models
from PIL import ImageChops

from atfs_sdk import Protector
from atfs_sdk.integrations.django import ProtectedImageField, photo_replaced
from benchmarks import common

DISTINCT_PHOTO_COUNT = 100
APP = "atfs_sdk.integrations.django"


@contextmanager
def run_postgresql(directory):
    """Yield the server's port and process. PostgreSQL refuses to run as root."""
    programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    options = {"cwd": directory, "stdout": subprocess.DEVNULL, "check": True}
    if os.geteuid() == 0:
        shutil.chown(directory, "nobody")
        options["user"] = "nobody"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    subprocess.run([programs / "initdb", "-Dpg", "-Ubenchmark", "-Atrust", "-EUTF8"], **options)
    control = [programs / "pg_ctl", "-Dpg", "-lpg.log", f"-o-h 127.0.0.1 -p {port} -k ''"]
    subprocess.run([*control, "start"], **options)
    try:
        pid = int((directory / "pg" / "postmaster.pid").read_text().split()[0])
        yield port, psutil.Process(pid)
    finally:
        subprocess.run([*control, "stop"], **options)


def create_site(directory, port, protector, photos, row_count):
    database = {"NAME": "postgres", "USER": "benchmark", "HOST": "127.0.0.1", "PORT": port}
    settings.configure(
        SECRET_KEY="key",
        INSTALLED_APPS=[APP],
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
        MEDIA_ROOT=directory / "media",
        ATFS={"PROTECTOR": protector, "ORIGINALS": directory / "originals"},
    )
    django.setup()

    class Photo(models.Model):
        image = ProtectedImageField()

        class Meta:
            app_label = "atfs"

    with connection.schema_editor() as editor:
        editor.create_model(Photo)
    settings.MEDIA_ROOT.mkdir()
    for index in range(row_count):
        (settings.MEDIA_ROOT / f"{index}.jpg").write_bytes(photos[index % len(photos)])
    for start in range(0, row_count, 100):
        indices = range(start, min(start + 100, row_count))
        Photo.objects.bulk_create(Photo(image=f"{index}.jpg") for index in indices)
    return Photo


def measure(function, server):
    """Return the wall-clock seconds, and the CPU seconds of this process and of the server."""

    def read_clocks():
        server_seconds = sum(sum(p.cpu_times()[:4]) for p in [server, *server.children()])
        return time.perf_counter(), time.process_time(), server_seconds

    before = read_clocks()
    function()
    return [end - start for start, end in zip(before, read_clocks(), strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--side", type=int, default=64, help="the photos' width and height")
    arguments = parser.parse_args()
    row_count, baseline_count = arguments.rows, max(arguments.rows // 10, 1)
    image = common.make_sample_photo(arguments.side, arguments.side)
    protector = Protector(preset="fast")
    photos = [
        common.encode_image(ImageChops.offset(image, index), quality=90)
        for index in range(DISTINCT_PHOTO_COUNT)
    ]
    protector.protect(photos[0])
    resident_megabytes, replaced_count = {}, 0

    def record_memory(**_):
        nonlocal replaced_count
        replaced_count += 1
        if replaced_count in (baseline_count, row_count // 2, row_count):
            resident_megabytes[replaced_count] = psutil.Process().memory_info().rss / 1e6

    photo_replaced.connect(record_memory)
    with tempfile.TemporaryDirectory() as name, run_postgresql(Path(name)) as (port, server):
        directory = Path(name)
        model = create_site(directory, port, protector, photos, row_count)

        def run_baseline():
            sources = (photos[index % len(photos)] for index in range(baseline_count))
            for index, outcome in enumerate(protector.protect_many(sources)):
                (directory / f"{index}.jpg").write_bytes(outcome.result.data)

        def run_command():
            call_command("atfs_protect", stdout=io.StringIO(), verbosity=0)

        runs = [
            ("`protect_many`, before", baseline_count, run_baseline),
            ("`atfs_protect`", row_count, run_command),
            ("`protect_many`, after", baseline_count, run_baseline),
            ("`atfs_protect` with nothing left to do", row_count, run_command),
        ]
        rows = []
        for label, count, function in runs:
            seconds, *cpu_seconds = measure(function, server)
            milliseconds = [f"{value * 1000 / count:.1f}" for value in cpu_seconds]
            rows.append([label, count, f"{count / seconds:.1f}", *milliseconds])
        assert replaced_count == model.objects.filter(image__contains="_v2").count() == row_count
        assert len(list((directory / "originals").iterdir())) == row_count
        connection.close()
    common.print_table(
        ["Run", "Photos", "Photos a second", "CPU ms each", "PostgreSQL CPU ms each"], rows
    )
    common.print_table(
        ["Rows done", "Resident MB"],
        [[count, round(megabytes)] for count, megabytes in resident_megabytes.items()],
    )


if __name__ == "__main__":
    main()
