"""Interrupts `atfs_protect` at each of its steps in turn, on SQLite files under `argv[2]`.

A step is a change to a file or a database write. In mode `kill`, a forked process gets SIGKILL
there. In mode `replace`, another process replaces the photo there. Prints the number of steps.
"""

import io
import os
import shutil
import signal
import sys
import threading
import traceback
from itertools import count
from pathlib import Path

import django
from django.conf import settings
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.db import connection
from PIL import Image
from tqdm import tqdm

from atfs_sdk.testing import FakeProtector
from tests.support import decode_image, encode_image, is_flipped_once

MODE, ROOT = sys.argv[1], Path(sys.argv[2])
SITE = ROOT / "site"
OLD, NEW = (
    encode_image(Image.effect_noise((40, 30), sigma).convert("RGB"), "PNG") for sigma in (30, 60)
)

tqdm.monitor_interval = 0  # No thread may be running at a fork.
settings.configure(
    SECRET_KEY="key",
    INSTALLED_APPS=["atfs_sdk.integrations.django", "tests.integrations.site"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": SITE / "db"}},
    STORAGES={
        "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
        "private": {"BACKEND": "django.core.files.storage.InMemoryStorage"},
    },
    MEDIA_ROOT=SITE / "media",
    ATFS={"PROTECTOR": FakeProtector(), "ORIGINALS": SITE / "originals"},
)
django.setup()

from django.test import override_settings  # noqa: E402

from tests.integrations.site.models import Picture  # noqa: E402


def start_process(function):
    connection.close()
    if pid := os.fork():
        return pid
    try:
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def wait_for_exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def run_command():
    call_command(
        "atfs_protect",
        "site.Picture",
        "--outdated",
        "--workers=1",
        stdout=io.StringIO(),
        verbosity=0,
    )


def run_until(step_index, interrupt):
    """Run the command, and call `interrupt` before its step of that index."""
    counter, lock = count(), threading.Lock()

    def count_step():
        with lock:
            if next(counter) == step_index:
                interrupt()

    def watch_files(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in ("os.rename", "os.remove")) and str(SITE) in str(arguments[0]):
            count_step()

    def watch_queries(execute, sql, *arguments):
        # SQLite has one writer, so the other process can replace a photo only between transactions.
        is_step = MODE == "kill" or not connection.connection.in_transaction
        if is_step and sql.startswith(("BEGIN", "INSERT", "UPDATE", "DELETE")):
            count_step()
        return execute(sql, *arguments)

    sys.addaudithook(watch_files)
    with connection.execute_wrapper(watch_queries):
        run_command()


def list_files():
    return {path for path in SITE.glob("[mo]*/**/*") if path.is_file()}


def assert_intact():
    """Every file that the row refers to is whole, and the upload still exists."""
    photo = Picture.objects.get().photo
    with photo.open() as file:
        served = file.read()
    if served != OLD:
        assert is_flipped_once(OLD, served) and photo.original().read() == OLD
    for path in list_files():
        if "media" in path.parts and not path.name.startswith("."):
            decode_image(path.read_bytes()).load()


def assert_complete(upload):
    photo = Picture.objects.get().photo
    with photo.open() as file:
        assert is_flipped_once(upload, file.read()) and photo.original().read() == upload
    assert all(size.storage.exists(size.name) for size in photo.sizes.values())
    assert len(list_files()) == 4, list_files()


def try_kill(step_index):
    pid = start_process(lambda: run_until(step_index, lambda: os.kill(os.getpid(), signal.SIGKILL)))
    exit_code = wait_for_exit_code(pid)
    assert exit_code in (0, -signal.SIGKILL)
    assert_intact()
    run_command()
    assert_complete(OLD)
    return exit_code != 0


def try_replace(step_index):
    (request_read, request_write), (done_read, done_write) = os.pipe(), os.pipe()

    def replace_photo():
        os.close(request_write)
        if os.read(request_read, 1):
            try:
                Picture.objects.get().photo.save("new.png", ContentFile(NEW))
            finally:
                os.write(done_write, b"1")

    def wait_for_replacement():
        os.write(request_write, b"1")
        os.read(done_read, 1)

    pids = [
        start_process(replace_photo),
        start_process(lambda: run_until(step_index, wait_for_replacement)),
    ]
    for descriptor in (request_read, request_write, done_read, done_write):
        os.close(descriptor)
    assert [wait_for_exit_code(pid) for pid in pids] == [0, 0]
    was_replaced = "new" in Picture.objects.get().photo.name
    assert_complete(NEW if was_replaced else OLD)
    return was_replaced


def create_site(kind):
    shutil.rmtree(SITE, ignore_errors=True)
    (SITE / "media").mkdir(parents=True)
    connection.close()
    call_command("migrate", run_syncdb=True, verbosity=0)
    if kind == "legacy":
        (SITE / "media" / "old.png").write_bytes(OLD)
        Picture.objects.create(photo="old.png")
    else:
        with override_settings(ATFS=settings.ATFS | {"PROTECTOR": FakeProtector(quality=95)}):
            Picture.objects.create(photo=ContentFile(OLD, "old.png"))
    connection.close()
    shutil.copytree(SITE, ROOT / kind)
    run_command()  # Import everything once, not in each forked process.


for kind in ("legacy", "outdated"):
    create_site(kind)
    for step_index in count():
        connection.close()
        shutil.rmtree(SITE)
        shutil.copytree(ROOT / kind, SITE)
        if not {"kill": try_kill, "replace": try_replace}[MODE](step_index):
            break
    print(step_index)
