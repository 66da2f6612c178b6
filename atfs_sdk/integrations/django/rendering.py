"""Making a photo's sizes in the formats that their stored names promise."""

import copy
import io
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import IO

from atfs_sdk.errors import BadImage
from atfs_sdk.hooks import Upload
from atfs_sdk.integrations.django import names
from atfs_sdk.integrations.django.files import DjangoUploadProcessor, OutputFile, decode_first_frame
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.photos.encode import encode_photo
from atfs_sdk.photos.sizes import Size

_FIRST_FRAME_NOTE = "This size shows only the first frame or page."


def plan_sizes(gate: Gate, source: IO[bytes], sizes: Mapping[str, Size]) -> dict[str, Size]:
    """Return the sizes that one call can make with the photo, each in its expected format.

    Sizes that need the first frame alone are omitted. A bad photo has none: the gate refuses it.
    """
    if sizes:
        with suppress(BadImage):
            survey = gate.protector.survey(source)
            web_format = names.get_web_format(gate.protector.output_format or survey.format)
            resolved = {
                label: replace(size, format=size.format or web_format)
                for label, size in sizes.items()
            }
            return {
                label: size
                for label, size in resolved.items()
                if survey.frames == 1 or _holds_frames(survey.format, size.format)
            }
    return {}


def render_photo(
    processor: DjangoUploadProcessor, sizes: Mapping[str, Size]
) -> tuple[OutputFile, dict[str, OutputFile]]:
    """Return the protected photo, and its sizes for a name in the current layout."""
    gate, source = processor.gate, processor.get_source()
    planned = plan_sizes(gate, source, sizes)
    photo, *outputs = processor.process([None, *planned.values()])
    files = dict(zip(planned, outputs, strict=True))
    default_format = names.get_web_format(photo.format) or photo.format
    remaining = {
        label: _with_format(size, default_format)
        for label, size in sizes.items()
        if label not in files or files[label].format != (size.format or default_format)
    }
    files |= _render(gate, source, processor.upload, remaining)
    return photo, {label: files[label] for label in sizes}


def render_sizes(
    gate: Gate, source: IO[bytes], upload: Upload, name: str, sizes: Mapping[str, Size]
) -> dict[str, OutputFile]:
    """Return the sizes of the photo that is stored as `name`, made from `source`."""
    resolved = {
        label: _with_format(size, names.get_size_format(name, size) or names.get_format(name))
        for label, size in sizes.items()
    }
    return _render(gate, source, upload, resolved)


def _with_format(size: Size, format: str | None) -> Size:
    """GIF cannot be requested, but a photo that stays a GIF has GIF sizes."""
    return size if size.format or format == "GIF" else replace(size, format=format)


def _holds_frames(source_format: str, format: str | None) -> bool:
    if source_format == "TIFF":
        return format in (None, "TIFF")
    return format not in ("JPEG", "BMP", "TIFF")


def _render(
    gate: Gate, source: IO[bytes], upload: Upload, sizes: dict[str, Size]
) -> dict[str, OutputFile]:
    if not sizes:
        return {}
    gate = copy.copy(gate)
    gate.originals = None  # An original belongs to the photo, not to a size.
    with gate.report_errors(upload):
        survey = gate.protector.survey(source)
    stills = {
        label: size
        for label, size in sizes.items()
        if survey.frames > 1 and not _holds_frames(survey.format, size.format)
    }
    files = _protect(gate, source, upload, {k: v for k, v in sizes.items() if k not in stills})
    if stills:
        with gate.report_errors(upload):
            first_frame = decode_first_frame(source, gate.protector.limits, [])
        for label, file in _protect(
            gate, io.BytesIO(encode_photo(first_frame, "PNG")), upload, stills
        ).items():
            if file.report:
                file.report = replace(file.report, notes=(*file.report.notes, _FIRST_FRAME_NOTE))
            files[label] = file
    return files


def _protect(
    gate: Gate, source: IO[bytes], upload: Upload, sizes: dict[str, Size]
) -> dict[str, OutputFile]:
    outputs = gate.protect_sizes(source, sizes.values(), upload=upload) if sizes else []
    return dict(zip(sizes, map(OutputFile, outputs), strict=True))
