"""The interface between a job, which handles one file or object, and the code that runs it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

MANIFEST_VERSION = 1
# With any other status, a photo is left unprotected.
SUCCESS_STATUSES = ("protected", "done", "other", "removed", "orphaned")
MAX_CRASHES = 3


@dataclass(frozen=True)
class Row:
    """One line of the manifest. `docs/backfill.md` describes the fields and the statuses."""

    source: str
    status: str
    output: str = ""
    reason: str = ""
    outputs: list[str] = field(default_factory=list)
    version: int = MANIFEST_VERSION
    format: str | None = None
    notes: list[str] = field(default_factory=list)
    report: dict[str, Any] | None = None
    writes: list[str] = field(default_factory=list)
    deletes: list[str] = field(default_factory=list)


class Job[Task](Protocol):
    """A job and its tasks can be pickled. `str(task)` is the `source` of the task's row."""

    def list_tasks(self) -> Iterable[Task]: ...

    def prepare(self) -> tuple[list[str], list[str]]:
        """Run once, before any task. Returns what it wrote and what it deleted."""

    def run(self, task: Task) -> Row: ...

    def find_orphans(self) -> Iterator[Row]:
        """Report the outdated outputs whose original is gone. A dry run adds the current ones."""


def run_task[Task](job: Job[Task], task: Task) -> Row:
    """Turn any exception into a row, so that one task cannot abort the run."""
    try:
        return job.run(task)
    except Exception as error:
        return Row(str(task), "failed", reason=repr(error))


def create_crash_row(task: object) -> Row:
    return Row(str(task), "failed", reason=f"it crashed its worker {MAX_CRASHES} times")


def create_orphan_row(source: str, outputs: list[str], is_outdated: bool) -> Row:
    state = "outdated, and cannot be redone" if is_outdated else "current, but can never be redone"
    return Row(
        source, "orphaned", outputs[0], f"{outputs[0]} is {state}: its original is gone", outputs
    )
