"""A progress bar over files, and the lines that scroll above it."""

import sys
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import click

from atfs_sdk.hooks import Upload


class Progress:
    """A hook, which also advances with the optimizer's steps. Use it as a context manager.

    Args:
        file_count: None if it is not known in advance.
        stdout_is_data: Standard output carries a photo, so every line goes to standard error.
    """

    def __init__(self, file_count: int | None, *, stdout_is_data: bool = False) -> None:
        self._file_count, self._done_count = file_count, 0
        self._stdout_is_data = stdout_is_data
        self._planned_records: set[str] = set()
        self._bar: Any = None
        if sys.stderr.isatty():
            from tqdm import tqdm

            layout = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}, {remaining} left]"
            layout = layout if file_count else "{desc} [{elapsed}, {rate_fmt}]"
            self._bar = tqdm(total=file_count, bar_format=layout, unit=" files", smoothing=0)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def on_step(self, upload: Upload, step: int, steps: int) -> None:
        self._update_bar(step / steps)

    def advance(self) -> None:
        self._done_count += 1
        self._update_bar(0)

    def show_note(self, name: str, text: str) -> None:
        self.echo(f"{click.style('note:', dim=True)} {name!r}: {text}", err=True)

    def show_error(self, status: str, name: str, text: str) -> None:
        label = click.style(f"{status.upper()}:", fg="red", bold=True)
        self.echo(f"{label} {name!r}: {text}", err=True)

    def show_plan(self, writes: Iterable[str], deletes: Iterable[str]) -> None:
        """Print a dry run's lines. Several objects can plan the same record under `.atfs/`."""
        for target in writes:
            if target not in self._planned_records:
                self.echo(f"write {target!r}")
            if "/.atfs/" in target:
                self._planned_records.add(target)
        for target in deletes:
            self.echo(f"delete {target!r}")

    def echo(self, line: str, *, err: bool = False) -> None:
        with nullcontext() if self._bar is None else self._bar.external_write_mode():
            click.echo(line, err=err or self._stdout_is_data)

    def _update_bar(self, file_fraction: float) -> None:
        if self._bar is not None:
            total = self._file_count or sys.maxsize
            suffix = f" of {total} files" if self._file_count else " files"
            self._bar.set_description_str(f"{min(self._done_count, total)}{suffix}", refresh=False)
            self._bar.update(max(min(self._done_count + file_fraction, total) - self._bar.n, 0))
