"""The `atfs backfill` command."""

import json
from collections import Counter
from collections.abc import Generator, Sized
from contextlib import ExitStack, closing
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import click

from atfs_sdk import process
from atfs_sdk.base import BaseProtector
from atfs_sdk.cli import options, s3_options
from atfs_sdk.cli.progress import Progress
from atfs_sdk.errors import ConfigurationError
from atfs_sdk.gradient.device import has_gpu_driver
from atfs_sdk.integrations.backfill.jobs import SUCCESS_STATUSES, Job, Row
from atfs_sdk.integrations.backfill.local import run_in_processes
from atfs_sdk.integrations.directory.job import DirectoryJob
from atfs_sdk.integrations.directory.threads import get_thread_count, run_in_threads
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.protector import Protector

_GPU_WORKER_COUNT = 2  # Each one loads the models onto the GPU.


@click.command("backfill")
@click.argument("source")
@click.option("-o", "--output", help="A directory for a directory, or s3://bucket/prefix/.")
@click.option(
    "--manifest",
    type=click.Path(dir_okay=False, path_type=Path),
    default="atfs-manifest.jsonl",
    show_default=True,
    help="One line is appended for each file. A dry run appends none.",
)
@options.dry_run
@click.option("--outdated", is_flag=True, help="Redo outputs made with other weights or settings.")
@click.option(
    "--allow-downgrade",
    is_flag=True,
    help="With --outdated, replace newer outputs in a bucket too.",
)
@click.option("--address", help="Run on this Ray cluster. `local` starts Ray on this machine.")
@click.option(
    "--workers",
    type=click.IntRange(1),
    help="Default: one for each core or GPU share, or two for each core for a bucket without Ray.",
)
@click.option("--gpus", type=click.FloatRange(0), default=0, help="GPUs for each worker, on Ray.")
@click.option(
    "--overwrite", is_flag=True, help="In a directory, replace files that atfs did not write."
)
@s3_options.add_policy_options
@options.add_protector_options
def command(
    source: str,
    manifest: Path,
    address: str | None,
    workers: int | None,
    gpus: float,
    **job_options: Any,
) -> None:
    """Protect everything in a directory or s3://bucket/prefix/. Run it again to resume.

    Exits with 1 while any photo is left unprotected.
    """
    is_bucket, dry_run = source.startswith("s3://"), job_options["dry_run"]
    job = (_create_bucket_job if is_bucket else _create_directory_job)(source, **job_options)
    tasks = job.list_tasks()
    rows: Generator[Row, None, None]
    if dry_run and isinstance(job, DirectoryJob):
        rows = run_in_threads(job)  # Its simulated receipts are in this process's memory.
    elif address or gpus:
        from atfs_sdk.integrations.backfill.cluster import run_on_ray

        rows = run_on_ray(job, tasks, address=address or "local", worker_count=workers, gpus=gpus)
    else:
        worker_count = workers or _choose_worker_count(job_options["protector"], is_bucket)
        rows = run_in_processes(job, tasks, worker_count)
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        progress = stack.enter_context(Progress(len(tasks) if isinstance(tasks, Sized) else None))
        file = None if dry_run else stack.enter_context(manifest.open("a", buffering=1))
        writes, deletes = job.prepare()
        if dry_run:
            progress.show_plan(writes, deletes)
        orphans = job.find_orphans() if dry_run or job_options["outdated"] else ()
        for row in chain(stack.enter_context(closing(rows)), orphans):
            if file is None:
                progress.show_plan(row.writes, row.deletes)
            else:
                print(json.dumps(asdict(row)), file=file)
            counts[row.status] += 1
            _show_row(row, progress)
    summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    click.echo(summary or "No files.")
    if counts.keys() - SUCCESS_STATUSES:
        raise click.exceptions.Exit(1)


def _show_row(row: Row, progress: Progress) -> None:
    if row.status == "orphaned":
        progress.show_note(row.source, row.reason)
        return
    progress.advance()
    if row.status == "done":
        for note in row.notes:
            progress.show_note(row.source, note)
    elif row.status not in (*SUCCESS_STATUSES, "pending"):
        progress.show_error(row.status, row.source, row.reason)


def _choose_worker_count(protector: BaseProtector, is_bucket: bool) -> int:
    if isinstance(protector, Protector) and protector.settings.device != "cpu" and has_gpu_driver():
        return _GPU_WORKER_COUNT
    return process.get_core_count() * (2 if is_bucket else 1)  # A worker also waits for S3.


def _create_bucket_job(
    source: str, outdated: bool, overwrite: bool, dry_run: bool, **handler_options: Any
) -> Job[Any]:
    from atfs_sdk.integrations.backfill.bucket import BucketJob
    from atfs_sdk.integrations.s3 import S3Handler
    from atfs_sdk.integrations.s3.bucket import Location

    if overwrite:
        raise click.UsageError("--overwrite applies only to a directory.")
    handler = S3Handler(redo_outdated=outdated, **handler_options)
    return BucketJob(handler, Location.parse(source), dry_run=dry_run)


def _create_directory_job(
    source: str,
    output: str | None,
    outdated: bool,
    overwrite: bool,
    dry_run: bool,
    protector: BaseProtector,
    secret: str | None,
    **bucket_options: Any,
) -> Job[Any]:
    if flags := [f"--{name.replace('_', '-')}" for name, value in bucket_options.items() if value]:
        raise click.UsageError(f"{', '.join(flags)} applies only to a bucket.")
    if output is None or output.startswith("s3://"):
        raise click.UsageError("A directory needs another directory as --output.")
    source_directory, output_directory = Path(source).resolve(), Path(output).resolve()
    if not source_directory.is_dir():
        raise ConfigurationError(f"{source} is not a directory.")
    if source_directory.is_relative_to(output_directory):
        raise ConfigurationError("The output directory must not be, or contain, the source.")
    return DirectoryJob(
        Gate(protector, secret=secret, max_in_flight=get_thread_count()),
        [source_directory],
        output_directory,
        redo_outdated=outdated,
        overwrite=overwrite,
        dry_run=dry_run,
    )
