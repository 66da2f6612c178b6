"""The state that the layers of one web request share.

A middleware may protect a photo before a model field receives it. The field still needs the
original upload, to resize it or to honor an opt-out. An original that was stored for a request
must also be deleted if the request is rejected.
"""

import hashlib
import io
import shutil
import tempfile
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

from atfs_sdk.errors import ProtectionFailed
from atfs_sdk.integrations.originals import Originals, compute_original_name
from atfs_sdk.photos.time_budget import TimeBudget
from atfs_sdk.report import Report

SPOOL_BYTES = 1 << 22  # Larger files are spooled to disk.


class Spool(tempfile.SpooledTemporaryFile[bytes]):
    """A temporary file that raises the retryable `ProtectionFailed` when its disk is full."""

    def __init__(self, max_size: int = SPOOL_BYTES) -> None:
        super().__init__(max_size)

    def write(self, data: Any) -> int:
        try:
            count = super().write(data)
            self.flush()
        except OSError as error:
            raise ProtectionFailed(f"Writing a temporary file failed: {error}") from error
        return count

    def close(self) -> None:
        with suppress(OSError):  # Closing retries a failed write, and releases the file anyway.
            super().close()


@dataclass
class OutputRecord:
    """One output of this request.

    Attributes:
        upload: The file that it was made from.
        originals: Where its original was stored.
        report: Its report, or None if a hook skipped it.
        is_saved: A model field or storage has saved it, so its original stays.
        is_replaced: A later layer replaced it with another output, which has its own original.
        forms: The Django forms that it came in.
    """

    upload: IO[bytes]
    originals: Originals | None
    report: Report | None = None
    is_saved: bool = False
    is_replaced: bool = False
    forms: list[Any] = field(default_factory=list)

    @property
    def is_rejected(self) -> bool:
        return bool(self.forms) and all(form.errors for form in self.forms)


class RequestState:
    """The outputs, temporary files and processing time of one request.

    Args:
        has_status: Whether the layer that calls `finish` sees the response's status.
    """

    def __init__(self, *, has_status: bool = True) -> None:
        self.has_status, self.time_budget = has_status, TimeBudget()
        self._records: dict[str, OutputRecord] = {}
        self._files: list[IO[bytes]] = []
        self._was_read = False
        weakref.finalize(self, _close_files, self._files)

    @property
    def is_in_use(self) -> bool:
        return bool(self._files)

    def create_temporary_file(self) -> IO[bytes]:
        """Return a file that is closed when the request ends."""
        return self.close_later(Spool())

    def close_later(self, file: IO[bytes]) -> IO[bytes]:
        self._files.append(file)
        return file

    def copy_file(self, file: IO[bytes]) -> IO[bytes]:
        copy = self.create_temporary_file()
        file.seek(0)
        shutil.copyfileobj(file, copy)
        return copy

    def add_record(
        self, output: bytes, upload: IO[bytes], originals: Originals | None, report: Report | None
    ) -> None:
        self._records[compute_original_name(output)] = OutputRecord(upload, originals, report)

    def find_report(self, photo: bytes | IO[bytes]) -> Report | None:
        """Return the report of `photo` if this request protected it. A file keeps its position."""
        file = io.BytesIO(photo) if isinstance(photo, bytes) else photo
        position = file.tell()
        record = self.find_record(file)
        file.seek(position)
        return record.report if record else None

    def find_record(self, file: IO[bytes]) -> OutputRecord | None:
        """Return the record of `file`, if it is an output of this request."""
        if not self._records:
            return None
        digest = hashlib.sha256()
        file.seek(0)
        while block := file.read(1 << 20):
            digest.update(block)
        file.seek(0)
        return self._records.get(digest.hexdigest())

    def mark_saved(self, output: bytes) -> None:
        if record := self._records.get(compute_original_name(output)):
            record.is_saved = True

    def mark_read(self) -> None:
        """The application has begun to read an output."""
        self._was_read = True

    def finish(self, status: int | None) -> None:
        """End the request, given the status of its response.

        Its originals are kept after a 2xx, and deleted after a 4xx. After a redirect or a 5xx they
        are kept only if the view read an output, because it may then have stored the photo.
        """
        if status is None or status < 300:
            self.close(keep_unsaved=True)
        else:
            self.close(keep_unsaved=self._was_read and not 400 <= status < 500)

    def close(self, *, keep_unsaved: bool) -> None:
        """Remove the originals that no photo needs, and close the temporary files."""
        for name, record in self._records.items():
            is_needed = record.is_saved or (
                keep_unsaved and not record.is_replaced and not record.is_rejected
            )
            if record.originals and not is_needed:
                record.originals.discard(name)
        self._records.clear()
        _close_files(self._files)


def _close_files(files: list[IO[bytes]]) -> None:
    while files:
        files.pop().close()
