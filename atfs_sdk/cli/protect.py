"""The `atfs protect` command."""

import json
import os
import sys
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import click

from atfs_sdk.base import BaseProtector
from atfs_sdk.cli import options
from atfs_sdk.cli.progress import Progress
from atfs_sdk.errors import AtfsError, Skipped
from atfs_sdk.files import write_atomically
from atfs_sdk.integrations.backfill.jobs import Row
from atfs_sdk.integrations.directory.job import DirectoryJob
from atfs_sdk.integrations.directory.threads import get_thread_count, run_in_threads
from atfs_sdk.integrations.gate import Cleaned, Gate
from atfs_sdk.integrations.gate.dry_run import create_dry_run_gate
from atfs_sdk.photos.formats import WRITABLE_FORMATS, may_be_image
from atfs_sdk.photos.output import validate_output_format
from atfs_sdk.photos.sizes import FULL_SIZE
from atfs_sdk.remote.wire import serialize_report

_STREAM = "-"
_SUMMARY_LABELS = {"done": "already done", "other": "not photos"}


@click.command("protect")
@click.argument("inputs", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True))
@click.option("-o", "--output", required=True, help="A directory. For one photo, also a file or -.")
@click.option("--overwrite", is_flag=True, help="Replace files that atfs did not write.")
@options.dry_run
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each file.")
@options.secret
@options.add_protector_options
def command(
    inputs: tuple[str, ...],
    output: str,
    overwrite: bool,
    dry_run: bool,
    as_json: bool,
    secret: str | None,
    protector: BaseProtector,
) -> None:
    """Protect files and directories. Run it again to resume.

    - is standard input or output. Exits with 0 only if every photo is protected. An input is never
    overwritten.
    """
    is_file_output = may_be_image(b"", output) and not Path(output).is_dir()
    if output != _STREAM and not is_file_output:
        if _STREAM in inputs:
            raise click.UsageError("Standard input needs a photo's file name, or -, as the output.")
        job = DirectoryJob(
            Gate(protector, secret=secret, seals=bool(secret), max_in_flight=get_thread_count()),
            list(map(Path, inputs)),
            Path(output),
            is_backfill=False,
            redo_outdated=True,
            overwrite=overwrite,
            dry_run=dry_run,
        )
        _protect_into_directory(job, dry_run, as_json)
    elif len(inputs) == 1 and (inputs[0] == _STREAM or not Path(inputs[0]).is_dir()):
        gate = Gate(protector, secret=secret, seals=bool(secret))
        _protect_into_file(gate, inputs[0], output, overwrite, dry_run, as_json)
    else:
        raise click.UsageError("Several photos need a directory as the output.")


def _protect_into_file(
    gate: Gate, source: str, output: str, overwrite: bool, dry_run: bool, as_json: bool
) -> None:
    is_piped, size = output == _STREAM, None
    if not is_piped:
        size = replace(FULL_SIZE, format=_get_format(Path(output), gate.protector))
        _validate_output_path(Path(output), source, overwrite)
    elif sys.stdout.isatty() and not dry_run:
        raise click.UsageError("Standard output is a terminal. Redirect it, or name a file.")
    gate = create_dry_run_gate(gate) if dry_run else gate
    with Progress(1, stdout_is_data=is_piped) as progress:
        gate.protector.hooks = gate.protector.hooks.with_hook(progress)
        try:
            (photo,) = gate.protect_sizes(sys.stdin.buffer if source == _STREAM else source, [size])
            if isinstance(photo, Cleaned):
                raise Skipped(photo.reason)
            if not dry_run:
                _write_output(photo.data, output, source, overwrite)
        except (AtfsError, OSError) as error:
            if as_json:
                progress.echo(_format_json(Row(source, "failed", reason=str(error))))
            raise
        row = Row(source, "pending" if dry_run else "done", output, format=photo.format)
        row = replace(row, writes=[output])
        if photo.report and not dry_run:
            notes, report = list(photo.report.notes), serialize_report(photo.report)
            row = replace(row, status="protected", notes=notes, report=report)
        progress.advance()
        _show_row(row, progress, dry_run, as_json)
    if dry_run:
        raise click.exceptions.Exit(1)
    if not (as_json or is_piped):
        detail = (
            f"with the {photo.report.preset} preset" if photo.report else "as already protected"
        )
        click.echo(f"Wrote {click.format_filename(output)} {detail}.")


def _write_output(data: bytes, output: str, source: str, overwrite: bool) -> None:
    if output == _STREAM:
        click.echo(data, nl=False)
    else:
        _validate_output_path(Path(output), source, overwrite)  # It may have appeared meanwhile.
        write_atomically(Path(output), data)


def _get_format(output: Path, protector: BaseProtector) -> str:
    suffix = output.suffix.lower()
    formats = (
        name for name, file_type in WRITABLE_FORMATS.items() if suffix in file_type.extensions
    )
    format = validate_output_format(next(formats, output.suffix))
    if protector.output_format not in (None, format):
        raise click.UsageError(
            f"The extension of {output.name} contradicts output_format={protector.output_format}."
        )
    return format


def _validate_output_path(output: Path, source: str, overwrite: bool) -> None:
    with suppress(OSError):  # There is no output yet, or standard input is not a file.
        status = os.fstat(sys.stdin.fileno()) if source == _STREAM else Path(source).stat()
        if os.path.samestat(status, output.stat()):
            raise click.UsageError("The output is the input, which is never overwritten.")
    if os.path.lexists(output) and not overwrite:
        raise click.UsageError(f"{output} exists. Use --overwrite to replace it.")


def _protect_into_directory(job: DirectoryJob, dry_run: bool, as_json: bool) -> None:
    protector, counts = job.gate.protector, Counter[str]()
    protector.warm_up()  # A configuration error stops the run here, and not once for each file.
    with Progress(len(job.list_tasks())) as progress, closing(run_in_threads(job)) as rows:
        protector.hooks = protector.hooks.with_hook(progress)
        writes, deletes = job.prepare()
        if dry_run and (writes or deletes):
            _show_row(Row("", "other", writes=writes, deletes=deletes), progress, dry_run, as_json)
        for row in chain(rows, job.find_orphans() if dry_run else ()):
            if row.status in ("refused", "skipped"):
                row = replace(row, status="failed")
            counts[row.status] += 1
            progress.advance()
            _show_row(row, progress, dry_run, as_json)
    if not as_json:
        statuses = ["pending" if dry_run else "protected", "done", "failed", "other"]
        statuses += ["orphaned"] if counts["orphaned"] else []
        parts = (f"{counts[status]} {_SUMMARY_LABELS.get(status, status)}" for status in statuses)
        click.echo(", ".join(parts) + ".")
    if counts["failed"] or counts["pending"]:
        raise click.exceptions.Exit(1)


def _show_row(row: Row, progress: Progress, dry_run: bool, as_json: bool) -> None:
    if as_json:
        progress.echo(_format_json(row))
    elif row.status == "failed":
        progress.show_error("failed", row.source, row.reason)
    else:
        if dry_run:
            progress.show_plan(row.writes, row.deletes)
        for note in [row.reason] if row.status == "orphaned" else row.notes:
            progress.show_note(row.source, note)


def _format_json(row: Row) -> str:
    return json.dumps(
        {
            "version": 1,
            "source": row.source,
            "status": row.status,
            "output": row.output or None,
            "format": row.format,
            "error": row.reason if row.status == "failed" else None,
            "notes": row.notes,
            "report": row.report,
            "writes": row.writes,
            "deletes": row.deletes,
        }
    )
