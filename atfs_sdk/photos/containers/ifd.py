"""Reads image file directories (IFDs): the tag tables of a TIFF file or an EXIF block."""

import struct
from dataclasses import dataclass, field

from PIL.ExifTags import Base as Tag

from atfs_sdk.photos.limits import MAX_TAG_VALUES, MAX_TAGS, check_count

_TYPE_BYTES = dict(enumerate([0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8]))
_NUMBER_CODES = {
    1: "B",
    3: "H",
    4: "I",
    8: "h",
    9: "i",
    11: "f",
    12: "d",
    13: "I",
    16: "Q",
    18: "Q",
}
_FLOAT_TYPES = (11, 12)
_RATIONAL_CODES = {5: "2I", 10: "2i"}
_UNITS_PER_INCH = {2: 1, 3: 2.54}


@dataclass
class Directory:
    """One IFD. An entry whose value lies outside the data is left out.

    Attributes:
        entries: Each tag's type and raw value.
        is_truncated: Whether the data ends before the last entry.
    """

    byte_order: str
    entries: dict[int, tuple[int, memoryview]] = field(default_factory=dict)
    next_offset: int = 0
    is_truncated: bool = False

    def __contains__(self, tag: int) -> bool:
        return tag in self.entries

    def get_bytes(self, tag: int) -> bytes | None:
        return bytes(self.entries[tag][1]) if tag in self else None

    def get_integers(self, tag: int) -> tuple[int, ...]:
        type_code, body = self.entries.get(tag, (0, b""))
        if type_code not in _NUMBER_CODES or type_code in _FLOAT_TYPES:
            return ()
        count = len(body) // _TYPE_BYTES[type_code]
        check_count("values in a tag", count, MAX_TAG_VALUES)
        return struct.unpack_from(f"{self.byte_order}{count}{_NUMBER_CODES[type_code]}", body)

    def get_integer(self, tag: int, default: int = 0) -> int:
        return (*self.get_integers(tag), default)[0]

    def get_dpi(self) -> tuple[float, float] | None:
        """Return the horizontal and vertical pixels per inch, if the directory gives both."""
        scale = _UNITS_PER_INCH.get(self.get_integer(Tag.ResolutionUnit, 2), 0)
        x, y = (self._get_real(tag) * scale for tag in (Tag.XResolution, Tag.YResolution))
        return (x, y) if x and y else None

    def _get_real(self, tag: int) -> float:
        type_code, body = self.entries.get(tag, (0, b""))
        if type_code in _RATIONAL_CODES:
            layout = self.byte_order + _RATIONAL_CODES[type_code]
            numerator, denominator = struct.unpack_from(layout, body)
            return float(denominator and numerator / denominator)
        if type_code in _FLOAT_TYPES:
            return float(struct.unpack_from(self.byte_order + _NUMBER_CODES[type_code], body)[0])
        return self.get_integer(tag)


class DirectoryReader:
    """Reads the directories of `data`, and limits their total number of tags and values."""

    def __init__(self, data: bytes) -> None:
        if data[:2] not in (b"II", b"MM"):
            raise ValueError("its byte order mark is missing")
        self.byte_order = "<" if data.startswith(b"II") else ">"
        self.is_big_tiff = b"+" in data[2:4]
        layouts = ("Q", "HHQQ", "Q") if self.is_big_tiff else ("H", "HHII", "I")
        self._count, self._entry, self._pointer = (
            struct.Struct(self.byte_order + layout) for layout in layouts
        )
        self._data = memoryview(data)
        self._tag_count = self._value_count = 0
        self.first_offset: int = self._pointer.unpack_from(data, self._pointer.size)[0]

    def read(self, offset: int) -> Directory:
        """Return the directory at `offset`. It is empty if `offset` is 0 or out of range."""
        data, entry, pointer = self._data, self._entry, self._pointer
        directory = Directory(self.byte_order)
        if not 0 < offset <= len(data) - self._count.size:
            directory.is_truncated = offset != 0
            return directory
        (declared_count,) = self._count.unpack_from(data, offset)
        offset += self._count.size
        entry_count = min(declared_count, (len(data) - offset) // entry.size)
        directory.is_truncated = entry_count < declared_count
        self._tag_count += entry_count + 1
        check_count("tags", self._tag_count, MAX_TAGS)
        for _ in range(entry_count):
            tag, type_code, length, start = entry.unpack_from(data, offset)
            offset += entry.size
            size = length * _TYPE_BYTES.get(type_code, 0)
            start = start if size > pointer.size else offset - pointer.size
            if size and start + size <= len(data):
                directory.entries.setdefault(tag, (type_code, data[start : start + size]))
                self._value_count += length if _TYPE_BYTES[type_code] > 1 else 0
        check_count("values in its tags", self._value_count, MAX_TAG_VALUES)
        next_pointer = bytes(data[offset : offset + pointer.size]).ljust(pointer.size, b"\0")
        (directory.next_offset,) = pointer.unpack(next_pointer)
        return directory
