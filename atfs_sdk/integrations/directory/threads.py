"""Running a directory job in this process, on every core, with results in input order."""

import re
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from atfs_sdk import process
from atfs_sdk.batch import MEMORY_PER_CORE, MemoryBudget
from atfs_sdk.errors import AtfsError
from atfs_sdk.integrations.backfill.jobs import Row
from atfs_sdk.integrations.directory.job import DirectoryJob, InputFile
from atfs_sdk.photos.formats import WRITABLE_FORMATS

_EXTENSIONS = "|".join(re.escape(format.extensions[0]) for format in WRITABLE_FORMATS.values())


def get_thread_count() -> int:
    """Two more than the cores, so that none is idle while a thread waits for the disk.

    The job's gate must allow this many photos in flight.
    """
    return process.get_core_count() + 2


def run_in_threads(job: DirectoryJob) -> Generator[Row, None, None]:
    thread_count = get_thread_count()
    memory = MemoryBudget(max(process.get_core_count(), 2) * MEMORY_PER_CORE)

    def run_file(file: InputFile) -> Row:
        memory_estimate = 0.0
        with suppress(AtfsError):  # The job reports it.
            if file.path.is_file():  # A pipe can be read only once.
                memory_estimate = job.gate.protector.survey(file.path).memory
        with memory.reserve(memory_estimate):
            return job.run(file)

    pending: deque[tuple[str, Future[Row]]] = deque()
    pool = ThreadPoolExecutor(thread_count, "atfs")
    try:
        for file in job.list_tasks():
            # Inputs that can compete for an output name claim it in the order given.
            stem = re.sub(f"({_EXTENSIONS})+$", "", file.name.casefold())
            while len(pending) == 2 * thread_count or any(stem == other for other, _ in pending):
                yield pending.popleft()[1].result()
            pending.append((stem, pool.submit(run_file, file)))
        while pending:
            yield pending.popleft()[1].result()
    finally:
        pool.shutdown(cancel_futures=True)
