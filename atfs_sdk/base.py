"""The calls, hooks and limits that local and remote protectors share."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, overload

import numpy as np
from PIL import Image

from atfs_sdk.batch import Outcome, protect_in_order
from atfs_sdk.errors import AtfsError, BadImage, ConfigurationError, ProtectionFailed, Skipped
from atfs_sdk.hooks import Hooks, Upload, trace_stage
from atfs_sdk.photos import xmp
from atfs_sdk.photos.decode import decode_file, decode_image, survey_file
from atfs_sdk.photos.encode import encode_photo
from atfs_sdk.photos.formats import WRITABLE_FORMATS
from atfs_sdk.photos.limits import NO_LIMITS, File, Limits
from atfs_sdk.photos.output import OutputSettings, convert_for_format, validate_output_format
from atfs_sdk.photos.photo import Photo, Survey
from atfs_sdk.photos.pil import convert_to_image
from atfs_sdk.photos.quality import LOSSY_FORMATS
from atfs_sdk.photos.sizes import FULL_SIZE, Size, fit_photo
from atfs_sdk.report import Cleaned, Report, Result, Setup
from atfs_sdk.settings import validate_flag, validate_integer

PhotoSource = File | Image.Image
Sizes = Iterable[int | tuple[int, int] | Size]


class BaseProtector(ABC):
    """A protector. A subclass implements `levels`, `warm_up` and `_protect_files`."""

    def __init__(
        self,
        *,
        limits: Limits | None = None,
        output: OutputSettings | None = None,
        hooks: Iterable[object] = (),
    ) -> None:
        self._configure(limits or Limits(), output or OutputSettings())
        self.hooks = Hooks(hooks)

    def _configure(self, limits: Limits, output: OutputSettings) -> None:
        for name, limit in asdict(limits).items():
            validate_integer(name, limit, 1)
        self._limits, self._output = limits, _validate_output(output)
        self._output.resolve_size(None)  # Raises if the settings conflict.

    @property
    def limits(self) -> Limits:
        """The limits on input: `max_pixels`, `max_bytes` and `max_frames`."""
        return self._limits

    @property
    def output(self) -> OutputSettings:
        """The settings that apply to every output, other than the perturbation's."""
        return self._output

    @property
    def max_side(self) -> int | None:
        """The longest side of an output in pixels, or None for no limit."""
        return self.output.max_side

    @property
    def output_format(self) -> str | None:
        """Pillow's name for the format of every output, or None to follow the input."""
        return self.output.output_format

    @property
    @abstractmethod
    def levels(self) -> int:
        """Epsilon, in whole 8-bit levels."""

    @abstractmethod
    def warm_up(self) -> Setup:
        """Load the models, and return a description of what will run."""

    @abstractmethod
    def _protect_files(
        self, source: PhotoSource, sizes: Sequence[Size | None], upload: Upload
    ) -> list[Result]:
        """Return a result for each of `sizes`, where None is the full size.

        The caller has validated `sizes`, and notifies the hooks of every event except progress.
        """

    def _protect_image(self, image: Image.Image, upload: Upload) -> tuple[Image.Image, Report]:
        """Protect `image` by encoding it as a lossless file."""
        photo = decode_image(image, self.limits, [self.output.resolve_size(None)])
        format = "TIFF" if photo.frames[1:] and photo.loop_count is None else "PNG"
        full_size = replace(FULL_SIZE, format=format)
        (result,) = self._protect_files(
            io.BytesIO(encode_photo(photo, format)), [full_size], upload
        )
        protected = replace(decode_file(result.data, NO_LIMITS), format=photo.format)
        report = result.report
        return convert_to_image(protected, self.output.quality, refined=report.steps > 0), report

    @overload
    def protect(self, photo: Image.Image, *, upload: Upload | None = None) -> Image.Image: ...
    @overload
    def protect(self, photo: np.ndarray, *, upload: Upload | None = None) -> np.ndarray: ...
    @overload
    def protect(self, photo: File, *, upload: Upload | None = None) -> bytes: ...
    def protect(self, photo: Any, *, upload: Upload | None = None) -> Any:
        """Protect `photo`. Returns a PIL image or array for one of those, and bytes for a file."""
        if not isinstance(photo, Image.Image | np.ndarray):
            return self.protect_file(photo, upload=upload).data
        with self._call_scope(photo, upload) as upload:
            if self.output_format:
                raise ConfigurationError("output_format applies to files. Call protect_file.")
            image = _convert_array(photo) if isinstance(photo, np.ndarray) else photo
            image, report = self._protect_image(image, upload)
        self.hooks.notify("on_protected", upload, report)
        if isinstance(photo, np.ndarray):
            return np.array(image).reshape(image.height, image.width, *photo.shape[2:])
        return image

    def protect_file(self, photo: PhotoSource, *, upload: Upload | None = None) -> Result:
        """Protect and encode `photo`, in its own format if that can store the perturbation."""
        return self._protect(photo, [None], upload)[0]

    def protect_sizes(
        self, photo: PhotoSource, sizes: Sizes, *, upload: Upload | None = None
    ) -> list[Result]:
        """Resize `photo` to each of `sizes`, and protect it. A number is the longest side."""
        return self._protect(photo, validate_sizes(sizes), upload)

    @overload
    async def protect_async(
        self, photo: Image.Image, *, upload: Upload | None = None
    ) -> Image.Image: ...
    @overload
    async def protect_async(
        self, photo: np.ndarray, *, upload: Upload | None = None
    ) -> np.ndarray: ...
    @overload
    async def protect_async(self, photo: File, *, upload: Upload | None = None) -> bytes: ...
    async def protect_async(self, photo: Any, *, upload: Upload | None = None) -> Any:
        """As `protect`, in a thread, so that the event loop stays responsive."""
        return await self._run_in_thread(lambda: self.protect(photo, upload=upload))

    async def protect_file_async(
        self, photo: PhotoSource, *, upload: Upload | None = None
    ) -> Result:
        """As `protect_file`, in a thread."""
        return await self._run_in_thread(lambda: self.protect_file(photo, upload=upload))

    async def protect_sizes_async(
        self, photo: PhotoSource, sizes: Sizes, *, upload: Upload | None = None
    ) -> list[Result]:
        """As `protect_sizes`, in a thread."""
        return await self._run_in_thread(lambda: self.protect_sizes(photo, sizes, upload=upload))

    def protect_many(self, photos: Iterable[PhotoSource]) -> Iterator[Outcome]:
        """Yield an outcome for each of `photos`, lazily and in order, also after an error."""
        return protect_in_order(self, photos)

    def clean_file(self, photo: PhotoSource, *, upload: Upload | None = None) -> Cleaned:
        """As `protect_file` without the perturbation, for a photo that a hook skipped.

        Only the `on_error` hook is called.
        """
        return self._clean(photo, [None], upload)[0]

    def clean_sizes(
        self, photo: PhotoSource, sizes: Sizes, *, upload: Upload | None = None
    ) -> list[Cleaned]:
        """As `protect_sizes` without the perturbation. Only the `on_error` hook is called."""
        return self._clean(photo, validate_sizes(sizes), upload)

    def approve(self, upload: Upload) -> None:
        """Call the `should_protect` hooks without protecting. Raises as `protect_file` would."""
        with self._notify_hooks_of_errors(upload):
            self.hooks.approve(upload)

    def is_satisfied_by(self, file: File, *, quality: int | None = None) -> bool:
        """Return whether the output `file` already meets these limits and output settings.

        `quality` is the keyword that `file` was written with, which it does not store.
        """
        output = self.output
        try:
            photo = self.survey(file)
        except BadImage:
            return False
        return (
            output.output_format in (None, photo.format)
            and (output.quality in (None, quality) or photo.format not in LOSSY_FORMATS)
            and photo.longest_side <= (output.max_side or photo.longest_side)
            and (not output.mark_no_ai_training or xmp.forbids_training(photo.metadata.xmp))
        )

    def survey(self, file: File, sizes: Sequence[Size | None] = (None,)) -> Survey:
        """Read the headers of `file`, and estimate the cost of `sizes`. No hook is called."""
        effective_sizes = [self.output.resolve_size(size) for size in sizes]
        return survey_file(self.limits.read(file), self.limits, effective_sizes)

    async def _run_in_thread[T](self, call: Callable[[], T]) -> T:
        import asyncio  # Deferred, because importing it slows the command's start.

        return await asyncio.to_thread(call)

    @contextmanager
    def _notify_hooks_of_errors(self, upload: Upload) -> Iterator[None]:
        try:
            with translate_errors():
                yield
        except Skipped as skip:
            self.hooks.notify("on_skipped", upload, skip.reason)
            raise
        except AtfsError as error:
            self.hooks.notify("on_error", upload, error)
            raise

    @contextmanager
    def _call_scope(self, photo: object, upload: Upload | None) -> Iterator[Upload]:
        upload = upload or Upload.from_source(photo)
        with self._notify_hooks_of_errors(upload), self.hooks.trace_call(upload):
            self.hooks.approve(upload)
            yield upload

    def _protect(
        self, source: PhotoSource, sizes: Sequence[Size | None], upload: Upload | None
    ) -> list[Result]:
        with self._call_scope(source, upload) as upload:
            qualities = [self.output.resolve_size(size).quality for size in sizes]
            results = [
                replace(result, report=replace(result.report, quality=quality))
                for result, quality in zip(
                    self._protect_files(source, sizes, upload), qualities, strict=True
                )
            ]
        for result in results:
            self.hooks.notify("on_protected", upload, result.report)
        return results

    def _clean(
        self, source: PhotoSource, sizes: Sequence[Size | None], upload: Upload | None
    ) -> list[Cleaned]:
        with self._notify_hooks_of_errors(upload or Upload.from_source(source)):
            return [
                Cleaned(
                    **get_file_fields(encode_photo(photo, format, quality), format),
                    notes=photo.notes,
                )
                for photo, format, quality in self._prepare_photos(source, sizes)
            ]

    def _prepare_photos(
        self, source: PhotoSource, sizes: Sequence[Size | None]
    ) -> Iterator[tuple[Photo, str, int | None]]:
        """Yield the photo at each size, ready to be perturbed, with its format and quality."""
        output = self.output
        effective_sizes = [output.resolve_size(size) for size in sizes]
        with trace_stage("decode"):
            if isinstance(source, Image.Image):
                decoded = decode_image(source, self.limits, effective_sizes)
            else:
                decoded = decode_file(self.limits.read(source), self.limits, effective_sizes)
        for size in effective_sizes:
            with trace_stage("resize"):
                photo, format = convert_for_format(
                    output.mark_photo(fit_photo(decoded, size)), size.format
                )
            if size.quality and format not in LOSSY_FORMATS:
                photo = photo.with_notes(f"{format} is lossless, so quality does not apply.")
            yield photo, format, size.quality


def get_file_fields(data: bytes, format: str) -> dict[str, Any]:
    """Return the fields of a `Result` or `Cleaned` that describe its file."""
    content_type, (extension, *_) = WRITABLE_FORMATS[format]
    return {"data": data, "format": format, "content_type": content_type, "extension": extension}


def validate_sizes(sizes: Sizes) -> list[Size]:
    """Return each of `sizes` as a `Size`, or raise `ConfigurationError`."""
    if not isinstance(sizes, Iterable):
        raise ConfigurationError(f"sizes must be a list such as [320, 1080], not {sizes!r}.")
    return [validate_size(size) for size in sizes]


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise `ProtectionFailed` for any exception that is not an `AtfsError`."""
    try:
        yield
    except AtfsError:
        raise
    except Exception as error:
        raise ProtectionFailed(f"Protection failed: {error!r}") from error


def validate_size(size: int | tuple[int, int] | Size) -> Size:
    """Return `size` as a `Size` with a normalized format, or raise `ConfigurationError`."""
    if not isinstance(size, Size):
        is_pair = isinstance(size, tuple | list) and len(size) == 2
        size = Size(*size) if is_pair else Size(size, size)  # type: ignore[arg-type,misc]
    validate_integer("A size's width", size.width, 1)
    validate_integer("A size's height", size.height, 1)
    validate_flag("crop", size.crop)
    if size.quality is not None:
        validate_integer("quality", size.quality, 1, 100)
    return replace(size, format=size.format and validate_output_format(size.format))


def _validate_output(output: OutputSettings) -> OutputSettings:
    if output.max_side is not None:
        validate_integer("max_side", output.max_side, 1)
    if output.quality is not None:
        validate_integer("quality", output.quality, 1, 100)
    validate_flag("mark_no_ai_training", output.mark_no_ai_training)
    validate_flag("embed_record", output.embed_record)
    return replace(
        output,
        max_side=output.max_side and int(output.max_side),
        quality=output.quality and int(output.quality),
        output_format=None
        if output.output_format is None
        else validate_output_format(output.output_format),
    )


def _convert_array(array: np.ndarray) -> Image.Image:
    channels = array.shape[2:]
    if array.dtype != np.uint8 or array.ndim < 2 or channels not in [(), (1,), (2,), (3,), (4,)]:
        raise BadImage(
            "An array must be uint8, shaped (height, width) or (height, width, 1 to 4 channels), "
            f"not {array.dtype} {array.shape}."
        )
    if not array.size:
        raise BadImage("The image has no pixels.")
    return Image.fromarray(array[..., 0] if channels == (1,) else array)
