"""The framework-independent processing of an upload, which every adapter uses."""

import io
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, TypedDict, Unpack

from atfs_sdk.base import BaseProtector, validate_size
from atfs_sdk.errors import (
    AtfsError,
    BadImage,
    ConfigurationError,
    ImageTooLarge,
    NotAPhoto,
    ProtectionFailed,
    Skipped,
)
from atfs_sdk.hooks import Upload
from atfs_sdk.integrations.gate.outputs import (
    ALREADY_PROTECTED,
    NOT_A_PHOTO,
    Cleaned,
    Output,
    Protected,
    Unchanged,
)
from atfs_sdk.integrations.gate.request_state import RequestState
from atfs_sdk.integrations.gate.slots import acquire_slot
from atfs_sdk.integrations.gate.sniffing import reject_wrapped_image
from atfs_sdk.integrations.gate.upload_processor import UploadProcessor, seal_result
from atfs_sdk.integrations.originals import Originals, Store
from atfs_sdk.integrations.seals.signing import derive_key
from atfs_sdk.photos.formats import may_be_image
from atfs_sdk.photos.limits import MAX_SECONDS, File
from atfs_sdk.photos.sizes import Size
from atfs_sdk.photos.time_budget import TimeBudget
from atfs_sdk.protector import Protector
from atfs_sdk.report import Result
from atfs_sdk.settings import validate_flag, validate_integer

__all__ = [
    "ALREADY_PROTECTED",
    "NOT_A_PHOTO",
    "Cleaned",
    "Gate",
    "GateOptions",
    "Output",
    "Protected",
    "Secret",
    "Unchanged",
    "create_web_gate",
    "get_framework_secret",
    "validate_output_sizes",
]

Secret = str | bytes | Sequence[str | bytes]
Sizes = Iterable[int | tuple[int, int] | Size | None]

_DEFAULT_MAX_SECONDS = 180
WEB_MAX_REQUEST_SECONDS = 25  # gunicorn kills a worker after 30 s.

# Without a secret, outputs are still recognized within this process and its forks.
_PROCESS_SECRET = secrets.token_bytes()


class GateOptions(TypedDict, total=False):
    """The keywords that every web adapter takes. `Gate` describes them."""

    secret: Secret | None
    other_files: str
    originals: str | os.PathLike[str] | Store | None
    max_in_flight: int
    max_waiting: int
    max_request_photos: int
    max_request_seconds: int


class Gate:
    """Protects each photo once, passes other files through, and raises an `AtfsError` for the rest.

    Args:
        protector: The default is `Protector()`.
        secret: Keys the seal on outputs. Given a list, the first seals and all are accepted. The
            default is the variable `ATFS_SECRET`.
        other_files: "pass" or "refuse" for files that are not photos.
        originals: A private directory or store that stores each upload before its output is used.
        max_in_flight: The maximum number of photos being protected at once in this process.
        max_waiting: Photos that may wait for a slot. One more raises `Overloaded`.
        max_request_photos: The maximum number of photos in one request.
        max_request_seconds: The maximum processing time of one request: the estimate from the
            headers, plus the measured time for faces. None limits only the estimate, to 180.
        seals: False to neither trust nor write seals, where the caller seals for itself.
    """

    def __init__(
        self,
        protector: BaseProtector | None = None,
        *,
        secret: Secret | None = None,
        other_files: str = "pass",
        originals: str | os.PathLike[str] | Store | None = None,
        max_in_flight: int = 2,
        max_waiting: int = 16,
        max_request_photos: int = 100,
        max_request_seconds: int | None = None,
        seals: bool = True,
    ) -> None:
        self.protector = Protector() if protector is None else protector
        if not isinstance(self.protector, BaseProtector):
            raise ConfigurationError(f"protector must be a Protector, not {protector!r}.")
        if other_files not in ("pass", "refuse"):
            raise ConfigurationError(
                f'other_files must be "pass" or "refuse", not {other_files!r}.'
            )
        validate_integer("max_in_flight", max_in_flight, 1)
        validate_integer("max_waiting", max_waiting, 0)
        validate_integer("max_request_photos", max_request_photos, 1)
        if max_request_seconds is not None:
            validate_integer("max_request_seconds", max_request_seconds, 1)
        validate_flag("seals", seals)
        if originals is not None and not seals:
            raise ConfigurationError("originals needs seals, which distinguish identical uploads.")
        if secret is None:
            secret = os.environ.get("ATFS_SECRET") or None
        self.has_secret = secret is not None
        self.keys = _derive_keys(_PROCESS_SECRET if secret is None else secret)
        self.originals = None if originals is None else Originals(originals)
        self._refuses_other_files = other_files == "refuse"
        self._queue_limits = (max_in_flight, max_waiting)
        self._max_photos, self._max_seconds = max_request_photos, max_request_seconds
        self._active_keys = self.keys if seals else []

    def protect_sizes(
        self, photo: File, sizes: Sizes, *, upload: Upload | None = None
    ) -> list[Output]:
        """Return each size of `photo` as an adapter would, for a task queue or a script.

        A size of None is the whole photo. Anything that is not a photo is refused.
        """
        upload = upload or Upload.from_source(photo)
        with self.report_errors(upload):
            file = io.BytesIO(self.protector.limits.read(photo))
        return self._process_photo(file, upload, validate_output_sizes(sizes), None)

    def process_upload(
        self,
        file: IO[bytes],
        upload: Upload,
        content_type: str | None = None,
        state: RequestState | None = None,
    ) -> Output | Unchanged:
        """Protect, pass or refuse a seekable file, and leave it at its start.

        `content_type` is the type that its sender declared.
        """
        result = self.process_upload_sizes(file, upload, [None], content_type, state)
        return result if isinstance(result, Unchanged) else result[0]

    def process_upload_sizes(
        self,
        file: IO[bytes],
        upload: Upload,
        sizes: Sizes,
        content_type: str | None = None,
        state: RequestState | None = None,
    ) -> list[Output] | Unchanged:
        """As `process_upload`, with an output for each size. An original is kept for the first."""
        output_sizes = validate_output_sizes(sizes)
        try:
            if may_be_image(file, upload.name, content_type):
                return self._process_photo(file, upload, output_sizes, state)
            with self.report_errors(upload):
                if self._refuses_other_files:
                    raise NotAPhoto("The file is not a photo in a known format.")
                file.seek(0)
                if isinstance(file.read(0), bytes):  # Django's ContentFile can hold text.
                    reject_wrapped_image(file)
            self.protector.hooks.notify("on_skipped", upload, NOT_A_PHOTO)
            return Unchanged(NOT_A_PHOTO)
        finally:
            file.seek(0)

    def check_request(self, files: Iterable[tuple[IO[bytes], Upload, str | None]]) -> None:
        """Apply `max_request_photos` and `max_request_seconds` before any photo is decoded."""
        max_photos, max_seconds = self._max_photos, self._max_seconds or _DEFAULT_MAX_SECONDS
        photos = [
            (file, upload)
            for file, upload, content_type in files
            if may_be_image(file, upload.name, content_type)
        ]
        if len(photos) < 2:  # A single photo is checked when it is protected.
            return
        seconds = 0.0
        for file, upload in photos:
            with self.report_errors(upload):
                if len(photos) > max_photos:
                    raise ImageTooLarge(
                        f"The request has {len(photos)} photos. "
                        f"max_request_photos allows at most {max_photos}."
                    )
                with suppress(BadImage):  # A bad photo is refused later, at no cost.
                    seconds += self.protector.survey(file).seconds
                if seconds > max_seconds:
                    raise ImageTooLarge(
                        f"The estimated processing time of {seconds:.0f} s or more exceeds "
                        f"max_request_seconds={max_seconds}. Send fewer photos per request."
                    )

    def check_photo(self, file: IO[bytes], upload: Upload, sizes: Sizes = (None,)) -> None:
        """Cheaply raise the `BadImage` that protecting would. Forms validate with this."""
        output_sizes = validate_output_sizes(sizes)
        with ExitStack() as stack:
            with self.report_errors(upload):
                stack.enter_context(acquire_slot(*self._queue_limits))
                # A hook may fail here because it needs the instance, which is not complete yet.
                with suppress(Skipped, ProtectionFailed):
                    self.protector.hooks.approve(upload)
                cost = self.protector.survey(file, output_sizes)
                self.protector.limits.check_work(cost.seconds, cost.memory)
                self._check_estimated_time(file, output_sizes)
            formats = {size.format if size else None for size in output_sizes}
            probe_sizes = [Size(8, 8, format=format) for format in formats]
            self.protector.clean_sizes(file, probe_sizes, upload=upload)

    def seal(self, result: Result) -> bytes:
        """Add a seal to a result of this gate's protector, so that it is not protected again."""
        if not isinstance(result, Result):
            raise ConfigurationError("Only the `Result` of a protector's call can be sealed.")
        return seal_result(result, self.protector, self._active_keys)

    @contextmanager
    def report_errors(self, upload: Upload) -> Iterator[None]:
        """Notify `on_error` hooks of an `AtfsError` that is raised outside the protector."""
        try:
            yield
        except AtfsError as error:
            self.protector.hooks.notify("on_error", upload, error)
            raise

    def _check_estimated_time(self, file: IO[bytes], sizes: list[Size | None]) -> float:
        """Apply `max_request_seconds` to one photo, and return its estimated time.

        A value of `MAX_SECONDS` or more leaves the check to the protector's own limit.
        """
        if (max_seconds := self._max_seconds) is None:
            return 0
        try:
            seconds = self.protector.survey(file, sizes).seconds
        except BadImage:  # The protector refuses it next, at no cost.
            return 0
        if seconds > max_seconds and max_seconds < MAX_SECONDS:
            raise ImageTooLarge(
                f"The estimated processing time of {seconds:.0f} s exceeds "
                f"max_request_seconds={max_seconds}. Reduce the image's size or frame count."
            )
        return seconds

    def _process_photo(
        self, file: IO[bytes], upload: Upload, sizes: list[Size | None], state: RequestState | None
    ) -> list[Output]:
        budget = state.time_budget if state else TimeBudget()
        with ExitStack() as stack:
            stack.enter_context(budget.enforce_limit(self._max_seconds))
            with self.report_errors(upload):
                stack.enter_context(acquire_slot(*self._queue_limits))
                processor = UploadProcessor(self.protector, self._active_keys, file, upload, state)
                if processor.needs_work(sizes):
                    budget.used_seconds += self._check_estimated_time(file, sizes)
            outputs = processor.create_outputs(sizes, unique=self.originals is not None)
            with self.report_errors(upload):
                outputs[0] = processor.store_original(outputs[0], self.originals)
        return outputs


def create_web_gate(protector: BaseProtector | None = None, **options: Unpack[GateOptions]) -> Gate:
    """Return a `Gate` whose default `max_request_seconds` fits a web server's worker timeout."""
    options.setdefault("max_request_seconds", WEB_MAX_REQUEST_SECONDS)
    return Gate(protector, **options)


def validate_output_sizes(sizes: Sizes) -> list[Size | None]:
    """Validate `sizes`, and return each as a `Size`, or as None for the whole photo."""
    size_list = list(sizes) if isinstance(sizes, Iterable) else []
    if not size_list:
        raise ConfigurationError(f"sizes must be a list such as [320, 1080], not {sizes!r}.")
    return [None if size is None else validate_size(size) for size in size_list]


def get_framework_secret(key: str | bytes, fallbacks: Iterable[str | bytes]) -> Secret:
    """Return the secrets for seals: the framework's own keys first, and then `ATFS_SECRET`."""
    return [key, *fallbacks, *filter(None, [os.environ.get("ATFS_SECRET")])]


def _derive_keys(secret: Secret) -> list[bytes]:
    secret_values: Any = secret if isinstance(secret, list | tuple) else [secret]
    if not secret_values or not all(
        value and isinstance(value, str | bytes) for value in secret_values
    ):
        raise ConfigurationError("secret must be a non-empty str or bytes, or a list of them.")
    return [derive_key(value) for value in secret_values]
