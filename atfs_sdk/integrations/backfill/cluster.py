"""Running a job on Ray actors. Only tasks and rows are transferred, never pixels.

Ray Data is not used: it retries a task that kills its actor without limit, and each of its
processes takes seconds to import it.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.integrations.backfill.jobs import MAX_CRASHES, Job, Row, create_crash_row, run_task
from atfs_sdk.integrations.backfill.local_ray import connect_to_ray


class _Actor:
    def __init__(self, job: Job[Any]) -> None:
        self._job = job

    def confirm_start(self) -> None:
        """Return once the constructor has run."""

    def run(self, task: object) -> Row:
        return run_task(self._job, task)


def run_on_ray[Task](
    job: Job[Task], tasks: Iterable[Task], *, address: str, worker_count: int | None, gpus: float
) -> Generator[Row, None, None]:
    """Yield rows in the order they finish. `gpus` is the GPU fraction that each worker gets."""
    tasks = iter(tasks)
    if not (queued_tasks := list(islice(tasks, 1))):
        return
    with connect_to_ray(address) as ray:
        resource, amount = ("GPU", gpus) if gpus else ("CPU", 1)
        capacity = int(ray.cluster_resources().get(resource, 0) / amount)
        worker_count = worker_count or capacity
        if not 0 < worker_count <= capacity:
            raise ConfigurationError(
                f"Ray has {resource}s for {capacity} workers. Reduce --workers or --gpus."
            )
        actor_class = ray.remote(num_cpus=0 if gpus else 1, num_gpus=gpus)(_Actor)
        queued_tasks += islice(tasks, worker_count - 1)
        yield from _dispatch_tasks(ray, actor_class, ray.put(job), queued_tasks, tasks)


def _dispatch_tasks[Task](
    ray: Any, actor_class: Any, job: Any, first_tasks: list[Task], other_tasks: Iterator[Task]
) -> Iterator[Row]:
    """Start an actor for each of `first_tasks`, and give each one task at a time.

    An actor gets no task until it has started, so none waits for a node that was lost.
    """
    queue = deque((task, 1) for task in first_tasks)  # with the number of its next attempt
    starting: dict[Any, Any] = {}  # actors, by their pending call
    running: dict[Any, tuple[Any, Task, int]] = {}
    idle_actors: list[Any] = []

    def start_actor() -> None:
        actor = actor_class.remote(job)
        starting[actor.confirm_start.remote()] = actor

    for _ in first_tasks:
        start_actor()
    while queue or running:
        (call,), _ = ray.wait([*starting, *running])
        if call in starting:
            actor = starting.pop(call)
            try:
                ray.get(call)
                idle_actors.append(actor)
            except ray.exceptions.RayError as error:
                raise ConfigurationError(f"A Ray worker could not start: {error}") from error
        else:
            actor, task, attempt = running.pop(call)
            try:
                row = ray.get(call)
            except ray.exceptions.RayError:
                ray.kill(actor)
                start_actor()
                if attempt < MAX_CRASHES:
                    queue.append((task, attempt + 1))
                else:
                    yield create_crash_row(task)
            else:
                idle_actors.append(actor)
                yield row
        while queue and idle_actors:
            actor, (task, attempt) = idle_actors.pop(), queue.popleft()
            running[actor.run.remote(task)] = (actor, task, attempt)
            queue.extend((next_task, 1) for next_task in islice(other_tasks, 1))
