"""A hook that logs the outcome of each upload, and a formatter for its structured fields."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from atfs_sdk.errors import AtfsError, BadImage
from atfs_sdk.hooks import Upload
from atfs_sdk.report import Report

_MAX_NAME_LENGTH = 1024  # The longest S3 key.
_REPORT_FIELDS = ("preset", "fingerprint", "levels", "seconds", "face_count", "identity_similarity")
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class LoggingHook:
    """One record for each outcome. Names are quoted, so an uploader cannot forge a line.

    Each record has the attributes `outcome`, `upload_name`, `source` and `request_id`, and either
    the report's main fields, a `reason` or an `error_type`. It leaves out a skip or refusal that an
    `S3Handler` writes to the same log.
    """

    def __init__(self, logger: logging.Logger | None = None) -> None:
        self._logger = logger or logging.getLogger("atfs_sdk")

    def on_protected(self, upload: Upload, report: Report) -> None:
        fields = {name: getattr(report, name) for name in _REPORT_FIELDS}
        detail = f" with {report.preset} in {report.seconds:.2f} s"
        self._log(logging.INFO, "protected", upload, detail, fields)

    def on_skipped(self, upload: Upload, reason: str) -> None:
        if not self._is_logged_by_handler(upload):
            self._log(logging.INFO, "skipped", upload, f": {reason!r}", {"reason": reason})

    def on_error(self, upload: Upload, error: AtfsError) -> None:
        if isinstance(error, BadImage) and self._is_logged_by_handler(upload):
            return
        level = logging.WARNING if isinstance(error, BadImage) else logging.ERROR
        self._log(level, "refused", upload, f": {error!r}", {"error_type": type(error).__name__})

    def _log(
        self, level: int, outcome: str, upload: Upload, detail: str, fields: dict[str, Any]
    ) -> None:
        name, request_id = upload.name and upload.name[:_MAX_NAME_LENGTH], upload.request_id
        if request_id:
            detail += f" (request {request_id})"
        extra = {
            "outcome": outcome,
            "upload_name": name,
            "source": upload.source,
            "request_id": request_id,
            **fields,
        }
        arguments = (outcome.capitalize(), name, upload.source, detail)
        self._logger.log(level, "%s %r from %s%s", *arguments, extra=extra)

    def _is_logged_by_handler(self, upload: Upload) -> bool:
        return upload.source == "s3" and self._logger.name == "atfs_sdk"


class JsonFormatter(logging.Formatter):
    """Formats a record and its extra attributes as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **{
                key: value for key, value in vars(record).items() if key not in _STANDARD_ATTRIBUTES
            },
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)
