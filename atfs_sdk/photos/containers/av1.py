"""How many pixels an AV1 stream makes its decoder produce, from the stream's own headers.

An AVIF states a size too, but libavif decodes whatever the stream holds and then scales it.
The names in comments are those of the AV1 specification, sections 5.3, 5.5 and 5.9.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from atfs_sdk.photos.limits import MAX_AV1_UNITS, check_count

_SEQUENCE_HEADER, _FRAME_HEADERS = 1, (3, 6, 7)
_KEY_FRAME, _SWITCH_FRAME = 0, 3
_SELECT_PER_FRAME = 2
_MAX_HEADER_BYTES = 512  # bytes


class _BitReader:
    def __init__(self, data: memoryview) -> None:
        head = data[:_MAX_HEADER_BYTES]
        self._value, self._remaining_bits = int.from_bytes(head), 8 * len(head)

    def read(self, count: int = 1) -> int:
        if count > self._remaining_bits:
            raise EOFError("an AV1 header ends early")
        self._remaining_bits -= count
        return self._value >> self._remaining_bits & (1 << count) - 1


@dataclass(frozen=True)
class _Sequence:
    """A frame has `pixels`, unless it overrides its size, up to `max_pixels`."""

    pixels: int
    max_pixels: int
    is_reduced: bool = True
    time_bits: int = 0
    id_bits: int = 0
    screen_tools: int = 0
    integer_mv: int = 0


def count_coded_pixels(streams: Iterable[Iterable[memoryview]]) -> int:
    """Count the pixels of all frames, shown or not. A stream is an item or a track's samples."""
    pixels = count = 0
    for samples in streams:
        sequence = None
        for type_code, body in (unit for sample in samples for unit in _iter_units(sample)):
            count += 1
            check_count("AV1 units", count, MAX_AV1_UNITS)
            if type_code == _SEQUENCE_HEADER:
                sequence = _read_sequence(_BitReader(body))
            elif type_code in _FRAME_HEADERS:
                if sequence is None:
                    raise ValueError("an AV1 frame has no sequence header")
                pixels += _count_frame_pixels(_BitReader(body[:16]), sequence)
    return pixels


def _iter_units(sample: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield each OBU's type and body. An empty sample yields type 0, so that it is counted."""
    if not sample:
        yield 0, sample
    offset = 0
    while offset < len(sample):
        header, size = sample[offset], len(sample)
        offset += 2 if header & 4 else 1  # obu_extension_flag
        if header & 2:  # obu_has_size_field
            size = 0
            for index, byte in enumerate(sample[offset : offset + 8]):
                size, offset = size | (byte & 127) << 7 * index, offset + 1
                if byte < 128:
                    break
        yield header >> 3 & 15, sample[offset : offset + size]
        offset += size


def _read_sequence(bits: _BitReader) -> _Sequence:
    is_reduced, time_bits = bits.read(5) & 1, 0
    if is_reduced:
        bits.read(5)  # seq_level_idx
    else:
        time_bits = _skip_timing_and_operating_points(bits)
    width_bits, height_bits = bits.read(4) + 1, bits.read(4) + 1
    pixels = (bits.read(width_bits) + 1) * (bits.read(height_bits) + 1)
    if is_reduced:
        return _Sequence(pixels, pixels)
    id_bits = bits.read(4) + bits.read(3) + 3 if bits.read() else 0
    bits.read(7)  # from use_128x128_superblock to enable_dual_filter
    if bits.read():  # enable_order_hint
        bits.read(2)
    screen_tools = _SELECT_PER_FRAME if bits.read() else bits.read()
    integer_mv = screen_tools and (_SELECT_PER_FRAME if bits.read() else bits.read())
    maximum = 1 << width_bits + height_bits
    return _Sequence(pixels, maximum, False, time_bits, id_bits, screen_tools, integer_mv)


def _skip_timing_and_operating_points(bits: _BitReader) -> int:
    """Returns the length of the time in a shown frame's header."""
    time_bits = delay_bits = 0
    if bits.read():  # timing_info_present_flag
        bits.read(64)
        if (
            has_equal_intervals := bits.read()
        ):  # equal_picture_interval, and then a number of any length
            bits.read(next((zeros for zeros in range(32) if bits.read()), 0))
        if bits.read():  # decoder_model_info_present_flag
            delay_bits = bits.read(5) + 1
            bits.read(37)
            time_bits = (bits.read(5) + 1) * (not has_equal_intervals)
    has_display_delay = bits.read()
    for _ in range(bits.read(5) + 1):
        if bits.read(17) & 31 > 7:  # seq_level_idx
            bits.read()
        if delay_bits and bits.read():
            bits.read(2 * delay_bits + 1)
        if has_display_delay and bits.read():
            bits.read(4)
    return time_bits


def _count_frame_pixels(bits: _BitReader, sequence: _Sequence) -> int:
    if sequence.is_reduced:
        return sequence.pixels
    if bits.read():  # show_existing_frame
        return 0
    type_code, is_shown = bits.read(2), bits.read()
    if type_code == _SWITCH_FRAME:
        return sequence.max_pixels
    bits.read(sequence.time_bits if is_shown else 1)
    bits.read(1 if type_code == _KEY_FRAME and is_shown else 2)  # up to disable_cdf_update
    is_per_frame = sequence.screen_tools == _SELECT_PER_FRAME
    screen_tools = bits.read() if is_per_frame else sequence.screen_tools
    if screen_tools and sequence.integer_mv == _SELECT_PER_FRAME:
        bits.read()
    bits.read(sequence.id_bits)
    return sequence.max_pixels if bits.read() else sequence.pixels  # frame_size_override_flag
