"""Detects camera RAW files, which are refused: their preview is not the photo."""

from collections.abc import Mapping
from typing import Any

from PIL.ExifTags import Base as Tag

FORMAT_NAME = "camera RAW"
SIGNATURE = (
    rb"II\*\0.{4}CR\x02|II(RO|RS|U\0).\0\0\0|MMOR\0\0\0|FUJIFILMCCD-RAW|FOVb|\0MRM"
    rb"|II\x1a\0{3}HEAPCCDR|.{4}ftypcrx |(II|MM).{0,26}(IIII.waR|MMMMRaw)"
)
EXTENSIONS = (
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf", ".pef", ".srw", ".iiq"),
    *(".3fr", ".fff", ".nrw", ".rwl", ".x3f", ".mrw", ".crw"),
)
SENSOR_TAGS = (Tag.DNGVersion, Tag.CFAPattern)
_SENSOR_PHOTOMETRICS = (32803, 34892)  # Color filter array, and linear raw.


def is_raw_directory(tags: Mapping[int, Any], *, is_leading_preview: bool) -> bool:
    """Whether a TIFF directory is sensor data, or its preview. Most RAW formats are TIFF files."""
    return (
        any(tag in tags for tag in SENSOR_TAGS)
        or tags.get(Tag.PhotometricInterpretation) in _SENSOR_PHOTOMETRICS
        or (is_leading_preview and Tag.SubIFDs in tags)
    )
