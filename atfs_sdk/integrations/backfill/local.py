"""Running a job in worker processes on this machine. Only tasks and rows are transferred."""

import queue
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from typing import Any

import loky

from atfs_sdk import process
from atfs_sdk.integrations.backfill.jobs import MAX_CRASHES, Job, Row, create_crash_row, run_task

_IDLE_TIMEOUT_SECONDS = 30  # This also ends the workers of a parent that was killed.

_worker_job: Job[Any]  # set in each worker process


def _set_worker_job(job: Job[Any]) -> None:
    global _worker_job
    _worker_job = job


def _run_worker_task(task: object) -> Row:
    return run_task(_worker_job, task)


class _Worker:
    """One process with an executor of its own, so that a crash fails only the task that it ran."""

    def __init__(self, job: Job[Any], thread_count: int) -> None:
        self._job, self._thread_count = job, thread_count
        self._executor = self._create_executor()
        self._is_stopped = False

    def run(self, task: object) -> Row:
        for _ in range(MAX_CRASHES):
            try:
                row: Row = self._executor.submit(_run_worker_task, task).result()
            except BrokenExecutor:
                if self._is_stopped:
                    raise
                self._executor = self._create_executor()
            else:
                return row
        return create_crash_row(task)

    def stop(self) -> None:
        self._is_stopped = True
        self._executor.shutdown(kill_workers=True)

    def _create_executor(self) -> Any:
        return loky.ProcessPoolExecutor(
            max_workers=1,
            timeout=_IDLE_TIMEOUT_SECONDS,
            initializer=_set_worker_job,
            initargs=(self._job,),
            env={"OMP_NUM_THREADS": str(self._thread_count)},
        )


def run_in_processes[Task](
    job: Job[Task], tasks: Iterable[Task], worker_count: int
) -> Generator[Row, None, None]:
    """Yield rows in the order they finish. `tasks` is consumed lazily, so memory stays constant."""
    thread_count = max(process.get_thread_count() // worker_count, 1)
    workers = [_Worker(job, thread_count) for _ in range(worker_count)]
    idle_workers: queue.LifoQueue[_Worker] = queue.LifoQueue()
    for worker in workers:
        idle_workers.put(worker)

    def dispatch_task(task: Task) -> Row:
        worker = idle_workers.get()
        try:
            return worker.run(task)
        finally:
            idle_workers.put(worker)

    pending: set[Future[Row]] = set()
    dispatchers = ThreadPoolExecutor(worker_count, "atfs-dispatch")
    try:
        for task in tasks:
            pending.add(dispatchers.submit(dispatch_task, task))
            if len(pending) == 2 * worker_count:
                finished, pending = wait(pending, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in finished)
        while pending:
            finished, pending = wait(pending, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in finished)
    finally:
        dispatchers.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()
