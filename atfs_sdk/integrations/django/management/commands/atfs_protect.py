"""`manage.py atfs_protect`: protects stored photos, and redoes outdated ones."""

import time
from collections import Counter
from functools import partial
from typing import Any

from django.apps import apps
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import connections, router
from tqdm import tqdm

from atfs_sdk import process
from atfs_sdk.errors import AtfsError
from atfs_sdk.integrations.django.backfill.runner import Backfill
from atfs_sdk.integrations.django.backfill.steps import Steps
from atfs_sdk.integrations.django.backfill.task import Status, Task
from atfs_sdk.integrations.django.field_store import FieldStore, get_protected_fields
from atfs_sdk.integrations.django.references import Reference

_LOG_INTERVAL_SECONDS = 30


class Command(BaseCommand):
    """Runs a backfill for each selected field, and prints the results."""

    help = (
        "Protects the photos that are already stored, and makes their missing sizes. "
        "After an interruption, run it again."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "labels",
            nargs="*",
            metavar="app[.Model[.field]]",
            help="The fields to process. The default is every protected field.",
        )
        parser.add_argument(
            "--outdated",
            action="store_true",
            help="Also redo, from its original, each photo that was protected with other settings.",
        )
        parser.add_argument(
            "--allow-downgrade",
            action="store_true",
            help="With --outdated, also redo photos that the current settings would weaken.",
        )
        parser.add_argument(
            "--dry-run",
            action="store_true",
            help="List the files that would be written and deleted, and change nothing.",
        )
        parser.add_argument(
            "--workers",
            type=int,
            default=process.get_core_count(),
            help="The number of photos to protect at once. The default is one for each core.",
        )
        parser.add_argument(
            "--database",
            choices=tuple(connections),
            help="The database alias. The default is the router's choice for each model.",
        )
        parser.add_argument(
            "--discard-originals",
            action="store_true",
            help="Confirm that a field with originals=False may lose its only unprotected files.",
        )

    def handle(self, *, labels: list[str], workers: int, dry_run: bool, **options: Any) -> None:
        if workers < 1:
            raise CommandError(f"--workers must be at least 1, not {workers}.")
        if options["allow_downgrade"] and not options["outdated"]:
            raise CommandError("--allow-downgrade needs --outdated.")
        self._options = options
        self._counts: Counter[Status] = Counter()
        switched_references: set[Reference] | None = set() if dry_run else None
        backfills = [
            Backfill(
                self._create_steps(store, workers),
                options["database"] or router.db_for_write(store.field.model),
                workers,
                partial(self._report, store),
                switched_references,
            )
            for store in _select_fields(labels)
        ]
        self._row_count = sum(backfill.count_rows() for backfill in backfills)
        self._done_count, self._last_log_time = 0, time.monotonic()
        shows_bar = options["verbosity"] > 0 and self.stderr.isatty()
        with tqdm(total=self._row_count, unit="photo", disable=not shows_bar) as self._bar:
            for backfill in backfills:
                backfill.run()
        counts = [f"{self._counts[status]} {status}" for status in Status if self._counts[status]]
        if options["verbosity"]:
            self.stdout.write(
                f"{'Dry run' if dry_run else 'Done'}: {', '.join(counts) or 'no photos'}."
            )
        if failure_count := self._counts[Status.FAILED]:
            raise CommandError(f"{failure_count} failed, and may still be served unprotected.")

    def _create_steps(self, store: FieldStore, worker_count: int) -> Steps:
        try:
            steps = Steps.create(
                store,
                outdated=self._options["outdated"],
                allow_downgrade=self._options["allow_downgrade"],
                worker_count=worker_count,
            )
        except AtfsError as error:
            raise CommandError(f"{store.label}: {error}") from error
        if steps.originals is None and not self._options["discard_originals"]:
            raise CommandError(
                f"{store.label} keeps no originals, so protecting its stored photos would destroy "
                "the only unprotected copies. Set originals, or pass --discard-originals."
            )
        if self._options["outdated"] and not steps.gate.protector.output.embed_record:
            self.stderr.write(
                f"{store.label} has embed_record=False, so its photos have no fingerprint and "
                "every run with --outdated redoes all of them."
            )
        return steps

    def _advance_progress(self) -> None:
        """Move the bar on a terminal. Elsewhere, log a line at intervals."""
        self._done_count += 1
        self._bar.update()
        is_due = time.monotonic() - self._last_log_time >= _LOG_INTERVAL_SECONDS
        if is_due and self._bar.disable and self._options["verbosity"]:
            self.stderr.write(f"{self._done_count} of {self._row_count} rows done.", style_func=str)
            self._last_log_time = time.monotonic()

    def _report(self, store: FieldStore, task: Task) -> None:
        self._counts[task.status] += 1
        if task.instance is not None:
            self._advance_progress()
        needs_attention = (
            task.status in (Status.FAILED, Status.NO_ORIGINAL, Status.STRONGER) or task.warning
        )
        is_verbose = self._options["verbosity"] > 1 and task.status != Status.UNCHANGED
        if not (needs_attention or is_verbose or task.writes or task.deletes):
            return
        row = store.label if task.instance is None else f"{store.label} pk={task.instance.pk!s}"
        lines = [f"{task.status}: {row} {task.name!r} {task.message or task.warning}".rstrip()]
        lines += [f"  write {name!r}" for name in task.writes]
        lines += [f"  delete {name!r}" for name in task.deletes]
        self._bar.clear()
        (self.stderr if task.status == Status.FAILED else self.stdout).write("\n".join(lines))


def _select_fields(labels: list[str]) -> list[FieldStore]:
    """Return the fields that `labels` name. An inherited or proxied field is listed once."""
    fields = {
        f"{model._meta.label}.{field.name}": field
        for model in apps.get_models()
        for field in get_protected_fields(model)
    }
    selected = [] if labels else list(fields.values())
    for label in labels:
        prefix = f"{label.lower()}."
        matches = [field for key, field in fields.items() if f"{key.lower()}.".startswith(prefix)]
        if not matches:
            raise CommandError(
                f"{label!r} matches no ProtectedImageField or file field on a ProtectedStorage. "
                f"The choices are: {', '.join(fields) or 'none'}."
            )
        selected += matches
    if not selected:
        raise CommandError("No model has a ProtectedImageField or a field on a ProtectedStorage.")
    return list(dict.fromkeys(map(FieldStore, selected)))
