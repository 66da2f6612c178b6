"""Detects damaged JPEG scan data, which libjpeg reports only as warnings that Pillow discards."""

import re

import simplejpeg

from atfs_sdk.photos.containers.jpeg import END, has_missing_restart_markers

_FATAL_WARNING = re.compile(r"premature end|bad (Huffman|arithmetic) code|instead of RST", re.I)
_UNUSED_BYTES_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_MAX_ALIGNMENT_BYTES = 16
_MIN_LOST_FRACTION, _MIN_LOST_BYTES = 0.01, 1024
_ZEROED_RUN = bytes(64)


def check_scan_data(stream: bytes, mode: str, *, scalable: bool) -> bool:
    """Raise `ValueError` if libjpeg cannot decode all of the image from the JPEG `stream`.

    `stream` has no metadata, and Pillow has decoded it in `mode`. If `scalable`, it is decoded
    at an eighth of its size, which reads the same scan data.

    Returns False if it cannot check: libjpeg's TurboJPEG interface refuses unusual subsampling.
    """
    warning = _get_first_warning(stream, mode, scalable)
    if unused := _UNUSED_BYTES_WARNING.search(warning):
        unused_count = int(unused[1])
        is_in_restart_interval = 0xD0 <= int(unused[2], 16) <= 0xD7
        if unused_count > _MAX_ALIGNMENT_BYTES and (
            is_in_restart_interval or _is_misaligned(stream, unused_count)
        ):
            raise ValueError(warning)
        if is_in_restart_interval and has_missing_restart_markers(stream):
            raise ValueError("a restart interval is missing")  # The first warning hid this one.
        if unused[2] == "d9":  # Without the padding, libjpeg reports its next warning.
            warning = _get_first_warning(stream[: -2 - unused_count] + END, mode, scalable)
    if _FATAL_WARNING.search(warning):
        raise ValueError(warning)
    return "subsampling" not in warning


def _get_first_warning(stream: bytes, mode: str, scalable: bool) -> str:
    color_space, min_side = "CMYK" if mode == "CMYK" else "GRAY", int(scalable)
    try:
        simplejpeg.decode_jpeg(stream, color_space, min_height=min_side, min_width=min_side)
    except ValueError as warning:
        return str(warning)
    return ""


def _is_misaligned(stream: bytes, unused_count: int) -> bool:
    """Whether a scan's `unused_count` bytes are image data that the decoder never reached.

    Many encoders pad a scan, which is harmless. But overwritten data can also decode as too many
    blocks, so that the image is complete before the scan is.
    """
    scans = stream[stream.index(b"\xff\xda") : -2]
    is_padding = len(set(scans[-unused_count:])) <= 4
    is_large = unused_count > max(_MIN_LOST_BYTES, _MIN_LOST_FRACTION * len(scans))
    return (is_large and not is_padding) or _ZEROED_RUN in scans[:-unused_count]
