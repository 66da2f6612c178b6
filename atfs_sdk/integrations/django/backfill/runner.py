"""Running one field's rows through the steps, with every database write on the calling thread.

A photo is never overwritten. Its replacement is written under a new name, the row is switched only
if it still has the old name, and the old files are deleted last. The journal covers the gaps.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count

from django.db import IntegrityError, connections, models, transaction
from django.utils.crypto import salted_hmac

from atfs_sdk.errors import AtfsError
from atfs_sdk.integrations.django import names
from atfs_sdk.integrations.django.backfill import journal
from atfs_sdk.integrations.django.backfill.journal import Entry, State
from atfs_sdk.integrations.django.backfill.steps import Steps
from atfs_sdk.integrations.django.backfill.task import Status, Task
from atfs_sdk.integrations.django.references import Reference, find_references
from atfs_sdk.integrations.django.signals import photo_replaced

_BATCH_SIZE = 200  # rows read, or old photos deleted, for each query
_MAX_BATCH_SECONDS = 5


class Backfill:
    """Processes every row of one field, and calls `on_done` once for each finished task.

    Args:
        switched_references: For a dry run, the references to shared files that it would have
            switched so far. Pass the same set for every field. None makes this a real run.
    """

    def __init__(
        self,
        steps: Steps,
        using: str,
        worker_count: int,
        on_done: Callable[[Task], None],
        switched_references: set[Reference] | None = None,
    ) -> None:
        self._steps, self._store, self._field = steps, steps.store, steps.store.field
        self._using, self._worker_count, self._on_done = using, worker_count, on_done
        self._is_dry_run, self._switched_references = (
            switched_references is not None,
            switched_references,
        )
        self._has_journal = False
        self._batch: list[Task] = []
        self._batch_deadline = 0.0

    def count_rows(self) -> int:
        return int(self._get_rows().count())

    def run(self) -> None:
        if not self._is_dry_run:
            journal.create_table(self._using)
        self._has_journal = journal.has_table(self._using)
        with ExitStack() as stack:
            self._io_pool = ThreadPoolExecutor(2 * self._worker_count, "atfs-io")
            stack.callback(self._io_pool.shutdown, cancel_futures=True)
            stack.callback(self._finish_batch)  # also after Ctrl-C
            cpu_pool = ThreadPoolExecutor(self._worker_count, "atfs")
            stack.callback(cpu_pool.shutdown, cancel_futures=True)
            self._recover()
            tasks = self._apply(self._steps.inspect, self._read_tasks(), self._io_pool)
            tasks = self._apply(self._steps.apply_hooks, tasks)
            if self._is_dry_run:
                tasks = self._apply(self._steps.predict_format, tasks, cpu_pool)
                tasks = self._apply(self._predict_writes, tasks)
            else:
                tasks = self._apply(self._steps.render, tasks, cpu_pool)
                tasks = self._apply(self._add_entry, tasks)
                tasks = self._apply(self._steps.write, tasks, self._io_pool)
                tasks = self._apply(self._switch_row, tasks)
            for task in tasks:
                task.stop(task.status, task.message)
                self._add_to_batch(task)

    def _get_rows(self) -> models.QuerySet:
        attname = self._field.attname
        rows = self._store.get_rows(self._using)
        return rows.exclude(**{attname: ""}).exclude(**{f"{attname}__isnull": True})

    def _get_row(self, task: Task) -> models.QuerySet:
        """Select the task's row, if it still has the photo that was read."""
        assert task.instance is not None
        rows = self._store.get_rows(self._using)
        return rows.filter(pk=task.instance.pk, **{self._field.attname: task.name})

    def _read_tasks(self) -> Iterator[Task]:
        # Django opens an image to fill empty dimension columns, unless its field is deferred.
        fields = self._field.model._meta.concrete_fields
        deferred = [field.name for field in fields if isinstance(field, models.ImageField)]
        rows = self._get_rows().defer(*deferred).annotate(atfs_name=models.F(self._field.attname))
        remaining = rows = rows.order_by("pk")
        while instances := list(remaining[:_BATCH_SIZE]):
            for instance in instances:
                vars(instance)[self._field.attname] = instance.atfs_name
                yield Task(instance.atfs_name, instance)
            remaining = rows.filter(pk__gt=instances[-1].pk)

    def _apply(
        self, step: Callable[[Task], None], tasks: Iterable[Task], pool: Executor | None = None
    ) -> Iterator[Task]:
        """Lazily run `step` on each task. Yield those that need more work, and finish the rest."""
        if pool is None:
            results = (_run_step(step, task) for task in tasks)
        else:
            run = partial(_run_step_in_thread, step)
            results = pool.map(run, tasks, buffersize=2 * self._worker_count)  # type: ignore[assignment]
        for task in results:
            if task.source is not None:
                yield task
                continue
            if task.token and not self._is_dry_run:
                _run_step(self._discard, task)
            self._on_done(task)
            self._finish_batch_if_due()

    def _assign_names(self, task: Task, attempt: int) -> None:
        """Derive the token from the row and its photo, so that a dry run lists the real names."""
        assert task.instance is not None
        identity = repr((self._store.label, str(task.instance.pk), task.name, attempt))
        task.token = names.make_token(salted_hmac(__name__, identity, algorithm="sha256").digest())
        if task.replaces_photo:
            root = names.make_unique_root(task.name, task.token, self._field.max_length)
            task.new_name = root + names.get_extension(task.name, task.format)

    def _make_entry(self, task: Task, state: State) -> Entry:
        return Entry(
            token=task.token,
            field_label=self._store.label,
            state=state,
            old_name=task.name if task.new_name else "",
            new_name=task.new_name or task.name,
            original_name=task.original_name,
        )

    def _predict_writes(self, task: Task) -> None:
        entries = journal.get_entries(self._using)
        for attempt in count():
            self._assign_names(task, attempt)
            if not (self._has_journal and entries.filter(token=task.token).exists()):
                break
        task.writes = self._steps.list_writes(task)

    def _add_entry(self, task: Task) -> None:
        for attempt in count():
            try:
                self._assign_names(task, attempt)
                entry, task.token = self._make_entry(task, State.WRITING), ""
                with transaction.atomic(self._using):
                    entry.save(using=self._using, force_insert=True)
                    if not self._get_row(task).exists():
                        transaction.set_rollback(True, self._using)
                        return task.stop(Status.SUPERSEDED)
            except IntegrityError:  # An interrupted or concurrent run has this token.
                if not journal.get_entries(self._using).filter(token=entry.token).exists():
                    raise
            else:
                task.token = entry.token
                break
        return None

    def _switch_row(self, task: Task) -> None:
        with transaction.atomic(self._using):
            entry = self._make_entry(task, State.WRITING)
            if not journal.change_state(entry, State.SWITCHED, self._using):
                return task.stop(Status.SUPERSEDED, "Another run of this command took over.")
            values = {self._field.attname: task.new_name, **task.columns}
            if task.new_name and not self._get_row(task).update(**values):
                transaction.set_rollback(True, self._using)
                task.stop(Status.SUPERSEDED)
        return None

    def _discard(self, task: Task) -> None:
        """Delete what was written for a row that was not switched. Its entry prevents a switch."""
        entries = journal.get_entries(self._using).filter(token=task.token)
        if entries.exclude(state=State.SWITCHED).update(state=State.ABORTED):
            entry = entries.get()
            is_referenced = find_references(self._field, [entry.new_name], self._using)
            if not (entry.old_name and is_referenced):
                self._steps.delete_incomplete_files(entry)
            if not (entry.old_name or is_referenced):
                self._store.clean_up(entry.new_name)
            journal.change_state(entry, State.DISCARDED, self._using)

    def _recover(self) -> None:
        """Complete or undo the entries of interrupted runs."""
        if not self._has_journal:
            return
        entries = journal.get_entries(self._using).filter(field_label=self._store.label)
        for entry in entries.exclude(state=State.DISCARDED):
            task = Task(entry.old_name or entry.new_name, None, Status.RECOVERED, token=entry.token)
            task.new_name = entry.new_name if entry.old_name else ""
            if entry.state == State.SWITCHED:
                self._batch.append(task)
                continue
            if self._is_dry_run:
                task.deletes = self._steps.list_incomplete_files(entry)
            else:
                _run_step(self._discard, task)
            self._on_done(task)
        self._finish_batch()

    def _add_to_batch(self, task: Task) -> None:
        if not self._batch:
            self._batch_deadline = time.monotonic() + _MAX_BATCH_SECONDS
        self._batch.append(task)
        self._finish_batch_if_due()

    def _finish_batch_if_due(self) -> None:
        if len(self._batch) >= _BATCH_SIZE or time.monotonic() > self._batch_deadline:
            self._finish_batch()

    def _finish_batch(self) -> None:
        """Delete the old files of switched rows. One query covers them, as it may scan a table."""
        tasks, self._batch = self._batch, []
        if not tasks:
            return
        all_names = {name for task in tasks for name in (task.name, task.new_name) if name}
        references = find_references(self._field, all_names, self._using)
        if self._is_dry_run:
            for task in tasks:
                _run_step(partial(self._predict_deletes, references), task)
        else:
            owners = {task.name: task for task in tasks if task.new_name}  # one for a shared file
            unused = [task for name, task in owners.items() if name not in references]
            list(self._io_pool.map(partial(_run_step_in_thread, self._delete_old_files), unused))
            for task in tasks:
                if (task.new_name or task.name) not in references:
                    _run_step(partial(self._handle_later_change, references), task)
                elif task.new_name:
                    _run_step(self._send_signal, task)
            tokens = [task.token for task in tasks if task.status != Status.FAILED]
            journal.get_entries(self._using).filter(token__in=tokens).delete()
        for task in tasks:
            others = {other for other, _ in references.get(task.name, []) if other != self._field}
            if task.new_name and others:
                task.warning = f"Its old file stays while {min(map(str, others))} refers to it."
            self._on_done(task)

    def _delete_old_files(self, task: Task) -> None:
        self._store.delete_photo(task.name)

    def _handle_later_change(self, references: dict[str, list[Reference]], task: Task) -> None:
        """Clean up after a row that was changed or deleted after its switch."""
        self._store.clean_up(task.new_name or task.name)
        if task.instance and self._get_reference(task) in references.get(task.name, []):
            task.stop(Status.FAILED, "The row was set back to its old file. Run the command again.")

    def _predict_deletes(self, references: dict[str, list[Reference]], task: Task) -> None:
        assert self._switched_references is not None
        if not task.new_name:
            return
        remaining = set(references.get(task.name, []))
        if task.instance is not None:
            if len(remaining) > 1:
                self._switched_references.add(self._get_reference(task))
            remaining.discard(self._get_reference(task))
        if remaining <= self._switched_references:
            task.deletes = self._steps.list_photo_files(task.name)

    def _get_reference(self, task: Task) -> Reference:
        assert task.instance is not None
        return Reference(self._field, task.instance.pk)

    def _send_signal(self, task: Task) -> None:
        photo_replaced.send(
            self._field.model, field=self._field, old_name=task.name, new_name=task.new_name
        )


def _run_step(step: Callable[[Task], None], task: Task) -> Task:
    """Run `step`. Any error fails this task only."""
    try:
        step(task)
    except Exception as error:
        task.stop(Status.FAILED, str(error) if isinstance(error, AtfsError) else repr(error))
    return task


def _run_step_in_thread(step: Callable[[Task], None], task: Task) -> Task:
    try:
        return _run_step(step, task)
    finally:
        connections.close_all()  # Close this thread's connections, which a hook may have opened.
