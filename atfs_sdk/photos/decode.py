"""Runs the input stages (probe, decode, normalize), and maps their errors to `AtfsError`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from PIL import Image, ImageFile

from atfs_sdk.errors import AtfsError, BadImage, ProtectionFailed
from atfs_sdk.photos import cost, pil_input
from atfs_sdk.photos.containers import make_unsupported_error
from atfs_sdk.photos.formats import identify_format
from atfs_sdk.photos.limits import Limits
from atfs_sdk.photos.memory import require_memory
from atfs_sdk.photos.normalize import normalize_frames
from atfs_sdk.photos.photo import Photo, Survey
from atfs_sdk.photos.pil import ProtectedImage
from atfs_sdk.photos.pixel_limit import suspend_pillow_limit
from atfs_sdk.photos.probe import probe_file
from atfs_sdk.photos.readers import decode_frames
from atfs_sdk.photos.record import is_marked_protected
from atfs_sdk.photos.sizes import FULL_SIZE, Size

_HEIF_THREAD_COUNT = 8  # Four decode tiles, and each of those starts a worker.


def survey_file(data: bytes, limits: Limits, sizes: Sequence[Size] = (FULL_SIZE,)) -> Survey:
    """Describe the file `data` from its headers, and estimate the cost of `sizes`.

    It checks `max_pixels` and `max_frames`. The caller checks the cost.
    """
    with _translate_errors(data):
        return probe_file(data, limits, sizes).survey(sizes)


def decode_file(data: bytes, limits: Limits, sizes: Sequence[Size] = (FULL_SIZE,)) -> Photo:
    """Decode the file `data`, at a reduced scale if that suffices for all `sizes`."""
    with _translate_errors(data):
        probe = probe_file(data, limits, sizes)
        container, survey = probe.container, probe.survey(sizes)
        limits.check_work(survey.seconds, survey.memory)
        decoder_memory = cost.estimate_decoder_memory(container)
        if container.format == "HEIF":  # libheif aborts the process if an allocation fails.
            require_memory(decoder_memory, thread_count=_HEIF_THREAD_COUNT)
        try:
            photo = normalize_frames(probe, decode_frames(container, probe.decode_scale))
        except Exception:
            require_memory(decoder_memory)
            raise
        return replace(photo, was_protected=is_marked_protected(data, container.format))


def decode_image(image: Image.Image, limits: Limits, sizes: Sequence[Size] = (FULL_SIZE,)) -> Photo:
    """Decode every frame of a PIL `image`, and restore its current frame afterwards."""
    format = pil_input.get_format(image)
    if isinstance(image, ImageFile.ImageFile) and image.tile and not format:
        raise make_unsupported_error(str(image.format))  # Loading it would run an untrusted plugin.
    if format and (data := pil_input.read_unmodified_file(image)):
        return decode_file(data, limits, sizes)
    with _translate_errors(None):
        position = image.tell()
        try:
            container, indices = pil_input.list_frames(image, limits)
            limits.check_work(
                *cost.estimate_cost(replace(container, format=format or "JPEG"), sizes)
            )
            probe = pil_input.probe_image(image, container, indices[0])
            photo = normalize_frames(probe, pil_input.load_frames(image, indices))
        finally:
            image.seek(position)
        return replace(photo, was_protected=isinstance(image, ProtectedImage))


@contextmanager
def _translate_errors(data: bytes | None) -> Iterator[None]:
    """Raise `BadImage` for a decoder's error, or `ProtectionFailed` if memory is short."""
    try:
        with suspend_pillow_limit():
            yield
    except AtfsError:
        raise
    except MemoryError as error:
        raise ProtectionFailed("There is not enough memory to decode the image.") from error
    except Exception as error:
        require_memory(2 * len(data or b""))
        subject = "image" if data is None else f"{identify_format(data)} file"
        if any(word in str(error).lower() for word in ("unsupported", "not implemented", "plugin")):
            reason = f"{subject} whose decoder says: {str(error).strip('. ')}"
            raise make_unsupported_error(reason) from error
        raise BadImage(f"The {subject} is damaged or truncated: {error}") from error
