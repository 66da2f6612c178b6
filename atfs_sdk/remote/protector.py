"""A protector whose work is done by `atfs serve`."""

import base64
import copy
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import replace
from typing import Any, Self, TypedDict, Unpack, overload
from urllib.parse import urlencode

import numpy as np
from PIL import Image

from atfs_sdk.base import BaseProtector, PhotoSource, Sizes, get_file_fields
from atfs_sdk.errors import ConfigurationError, ProtectionFailed
from atfs_sdk.hooks import Upload, trace_stage
from atfs_sdk.options import format_size
from atfs_sdk.photos.encode import encode_photo
from atfs_sdk.photos.formats import identify_format
from atfs_sdk.photos.limits import File, Limits
from atfs_sdk.photos.output import OutputSettings, validate_output_format
from atfs_sdk.photos.sizes import FULL_SIZE, Size
from atfs_sdk.remote import wire
from atfs_sdk.remote.client import Client
from atfs_sdk.remote.deadline import Deadline
from atfs_sdk.report import Result, Setup
from atfs_sdk.settings import Settings, validate_integer

_DESCRIPTION_TTL_SECONDS = 10  # The service may restart with other settings.
_CLIENT_KEYWORDS = ("url", "token", "timeout", "retries")

_call_deadline: ContextVar[Deadline | None] = ContextVar("atfs_remote_deadline", default=None)


class RemoteKeywords(TypedDict, total=False):
    """What `RemoteProtector.replace` can change. None restores the service's own value."""

    url: str
    token: str | None
    timeout: float
    retries: int
    profile: str | None
    epsilon: float | None
    max_side: int | None
    output_format: str | None
    quality: int | None


class RemoteProtector(BaseProtector):
    """Has `Protector`'s calls, with the service's settings and limits.

    Creating one makes no request. While the service is down, calls raise `ProtectionFailed`.

    Args:
        url: Where `atfs serve` listens, such as "http://127.0.0.1:8000".
        token: The service's `ATFS_TOKEN`.
        profile: One of the service's named profiles. Each call can select another.
        timeout: The deadline in seconds for one call, with all its requests and retries.
        retries: How often to try again after a lost connection, a failure or overload.
        hooks: They run here, in the caller. `on_step` and `on_frame` are never called.
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        profile: str | None = None,
        timeout: float = 120,
        retries: int = 2,
        hooks: Iterable[object] = (),
    ) -> None:
        super().__init__(hooks=hooks)
        self._client = Client(url, wire.validate_token(token), timeout, retries)
        self._overrides: dict[str, Any] = {"profile": profile}
        self._query = _build_query(self._overrides)
        self._descriptions: dict[tuple[Client, str], tuple[float, wire.Description]] = {}

    def __repr__(self) -> str:
        return f"RemoteProtector({self._client.url!r})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_descriptions": {}}

    @property
    def limits(self) -> Limits:
        return self._get_description().limits

    @property
    def output(self) -> OutputSettings:
        return self._get_description().output

    @property
    def levels(self) -> int:
        return self._get_description().setup.levels

    def replace(self, **keywords: Unpack[RemoteKeywords]) -> Self:
        """Return a copy with some keywords changed. It shares the hooks, and makes no request."""
        if unknown := keywords.keys() - RemoteKeywords.__optional_keys__:
            raise ConfigurationError(
                f"A RemoteProtector cannot replace {', '.join(sorted(unknown))}. "
                "Set it in a profile of the service, and select that with profile=."
            )
        overrides: dict[str, Any] = {**self._overrides, **keywords}
        options = {name: overrides.pop(name) for name in _CLIENT_KEYWORDS if name in overrides}
        options["token"] = wire.validate_token(options.get("token", self._client.token))
        other = copy.copy(self)
        other._client = replace(self._client, **options)
        other._overrides, other._query = overrides, _build_query(overrides)
        other._descriptions = self._descriptions
        return other

    def warm_up(self) -> Setup:
        """Fetch the service's setup, which also checks `url` and `token`."""
        return self._fetch_description().setup

    @overload
    def protect(
        self, photo: Image.Image, *, upload: Upload | None = None, profile: str | None = None
    ) -> Image.Image: ...
    @overload
    def protect(
        self, photo: np.ndarray, *, upload: Upload | None = None, profile: str | None = None
    ) -> np.ndarray: ...
    @overload
    def protect(
        self, photo: File, *, upload: Upload | None = None, profile: str | None = None
    ) -> bytes: ...
    def protect(
        self, photo: Any, *, upload: Upload | None = None, profile: str | None = None
    ) -> Any:
        return BaseProtector.protect(self._select_profile(profile), photo, upload=upload)

    def protect_file(
        self, photo: PhotoSource, *, upload: Upload | None = None, profile: str | None = None
    ) -> Result:
        return BaseProtector.protect_file(self._select_profile(profile), photo, upload=upload)

    def protect_sizes(
        self,
        photo: PhotoSource,
        sizes: Sizes,
        *,
        upload: Upload | None = None,
        profile: str | None = None,
    ) -> list[Result]:
        return BaseProtector.protect_sizes(
            self._select_profile(profile), photo, sizes, upload=upload
        )

    @overload
    async def protect_async(
        self, photo: Image.Image, *, upload: Upload | None = None, profile: str | None = None
    ) -> Image.Image: ...
    @overload
    async def protect_async(
        self, photo: np.ndarray, *, upload: Upload | None = None, profile: str | None = None
    ) -> np.ndarray: ...
    @overload
    async def protect_async(
        self, photo: File, *, upload: Upload | None = None, profile: str | None = None
    ) -> bytes: ...
    async def protect_async(
        self, photo: Any, *, upload: Upload | None = None, profile: str | None = None
    ) -> Any:
        return await BaseProtector.protect_async(
            self._select_profile(profile), photo, upload=upload
        )

    async def protect_file_async(
        self, photo: PhotoSource, *, upload: Upload | None = None, profile: str | None = None
    ) -> Result:
        return await BaseProtector.protect_file_async(
            self._select_profile(profile), photo, upload=upload
        )

    async def protect_sizes_async(
        self,
        photo: PhotoSource,
        sizes: Sizes,
        *,
        upload: Upload | None = None,
        profile: str | None = None,
    ) -> list[Result]:
        protector = self._select_profile(profile)
        return await BaseProtector.protect_sizes_async(protector, photo, sizes, upload=upload)

    def _select_profile(self, profile: str | None) -> Self:
        return self if profile is None else self.replace(profile=profile)

    def _get_deadline(self) -> Deadline:
        return _call_deadline.get() or Deadline(self._client.timeout)

    @contextmanager
    def _call_scope(self, photo: object, upload: Upload | None) -> Iterator[Upload]:
        token = _call_deadline.set(self._get_deadline())
        try:
            with super()._call_scope(photo, upload) as attempted_upload:
                yield attempted_upload
        finally:
            _call_deadline.reset(token)

    async def _run_in_thread[T](self, call: Callable[[], T]) -> T:
        """Each call has its own thread, which only waits. Cancellation closes its connection."""
        import asyncio

        context, deadline, executor = copy_context(), self._get_deadline(), ThreadPoolExecutor(1)
        context.run(_call_deadline.set, deadline)
        try:
            return await asyncio.get_running_loop().run_in_executor(executor, context.run, call)
        except asyncio.CancelledError:
            deadline.expire()
            raise
        finally:
            executor.shutdown(wait=False)

    def _get_description(self) -> wire.Description:
        cached = self._descriptions.get((self._client, urlencode(self._query)))
        return cached[1] if cached and time.monotonic() < cached[0] else self._fetch_description()

    def _fetch_description(self) -> wire.Description:
        query = urlencode(self._query)
        response = self._client.request(f"/v1/setup?{query}".rstrip("?"), self._get_deadline())
        with self._parsing_response():
            description = wire.parse_description(response.json())
        expiry_time = time.monotonic() + _DESCRIPTION_TTL_SECONDS
        self._descriptions[self._client, query] = (expiry_time, description)
        return description

    def _protect_files(
        self, source: PhotoSource, sizes: Sequence[Size | None], upload: Upload
    ) -> list[Result]:
        if isinstance(source, Image.Image):
            return list(self._protect_pixels(source, sizes, upload))
        data = self.limits.read(source)
        offsets = range(0, len(sizes), wire.MAX_SIZES)
        batches = (sizes[offset : offset + wire.MAX_SIZES] for offset in offsets)
        return [result for batch in batches for result in self._post(data, batch, upload)]

    def _protect_pixels(
        self, image: Image.Image, sizes: Sequence[Size | None], upload: Upload
    ) -> Iterator[Result]:
        """Protect a PIL image. Each size is made here, and sent as a lossless file."""
        for photo, format, quality in self._prepare_photos(image, sizes):
            pages = photo.frames[1:] and photo.loop_count is None
            carrier = "GIF" if format == "GIF" else "TIFF" if pages else "PNG"
            # GIF cannot be requested as a format, but a gray GIF keeps its format.
            size = replace(FULL_SIZE, format=None if format == "GIF" else format, quality=quality)
            (result,) = self._post(encode_photo(photo, carrier), [size], upload)
            # What the service dropped was part of the carrier file, not of the caller's image.
            remote_notes = [note for note in result.report.notes if not note.startswith("Dropped")]
            notes = tuple(dict.fromkeys([*photo.notes, *remote_notes]))
            yield replace(result, report=replace(result.report, notes=notes))

    def _post(self, data: bytes, sizes: Sequence[Size | None], upload: Upload) -> list[Result]:
        # As with a local protector, only an adapter's gate adds a seal, with the caller's secret.
        query = self._query | {"sizes": ",".join(map(format_size, sizes)), "seal": "false"}
        path = f"/v1/protect?{urlencode(query)}"
        with trace_stage("request"):
            response = self._client.request(path, self._get_deadline(), data, upload.request_id)
        with self._parsing_response():
            if len(sizes) == 1:
                return [
                    _build_result(response.data, json.loads(response.headers[wire.REPORT_HEADER]))
                ]
            return [
                _build_result(base64.b64decode(output["data"]), output["report"])
                for output, _ in zip(response.json()["outputs"], sizes, strict=True)
            ]

    @contextmanager
    def _parsing_response(self) -> Iterator[None]:
        """Raise `ProtectionFailed` for a response that cannot be parsed, such as a proxy's."""
        try:
            yield
        except (ValueError, LookupError, TypeError) as error:
            message = f"{self._client.url} did not respond as `atfs serve` does."
            raise ProtectionFailed(message) from error


def _build_query(overrides: dict[str, Any]) -> dict[str, Any]:
    """Validate `overrides` as `Protector` would, and return the service's parameters for them."""
    values = {name: value for name, value in overrides.items() if value is not None}
    if not isinstance(values.get("profile", ""), str):
        raise ConfigurationError(f"profile must be a name, not {values['profile']!r}.")
    if "epsilon" in values:
        values["levels"] = Settings(epsilon=values.pop("epsilon")).levels
    if "output_format" in values:
        values["format"] = validate_output_format(values.pop("output_format"))
    for name, maximum in [
        ("levels", wire.MAX_LEVELS),
        ("quality", 100),
        ("max_side", FULL_SIZE.width),
    ]:
        validate_integer(name, values.get(name, 1), 1, maximum)
    return values


def _build_result(data: bytes, report: dict[str, Any]) -> Result:
    return Result(
        **get_file_fields(data, identify_format(data) or ""), report=wire.parse_report(report)
    )
