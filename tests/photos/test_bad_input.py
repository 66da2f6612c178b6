import io
import struct
import traceback
import zlib
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile

from atfs_sdk import BadImage, ImageTooLarge, NotAPhoto
from atfs_sdk.photos.containers import PARSE_ERRORS
from atfs_sdk.photos.formats import identify_format
from atfs_sdk.testing import FakeProtector
from tests.support import ROOT, decode_image, encode_image, make_portrait

STILLS = {
    f: encode_image(make_portrait(), f)
    for f in ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP"]
}
STILLS["HEIF"] = (ROOT / "tests" / "photos" / "turned.heic").read_bytes()
SEVERAL = {
    format: encode_image(
        make_portrait(),
        format,
        save_all=True,
        append_images=[make_portrait().rotate(a) for a in (9, 50)],
        duration=50,
    )
    for format in ["PNG", "WEBP", "AVIF", "GIF", "TIFF"]
}


@pytest.fixture
def forbid_decoding(monkeypatch):
    def fail(_):
        pytest.fail("pixels were decoded")

    monkeypatch.setattr(ImageFile.ImageFile, "load", fail)
    monkeypatch.setattr("pi_heif.HeifImage.load", fail)


@pytest.mark.parametrize("format", STILLS)
def test_limits_are_applied_from_the_headers(format, forbid_decoding):
    data = STILLS[format]
    with pytest.raises(ImageTooLarge, match="3,072 pixels"):
        FakeProtector(max_pixels=3071).protect(data)
    with pytest.raises(ImageTooLarge, match="bytes"):
        FakeProtector(max_bytes=len(data) - 1).protect(io.BytesIO(data))


@pytest.mark.parametrize("format", SEVERAL)
def test_pixels_count_over_all_frames(format, forbid_decoding):
    for limit in ({"max_frames": 2}, {"max_pixels": 3 * 3072 - 1}):
        with pytest.raises(ImageTooLarge):
            FakeProtector(**limit).protect(SEVERAL[format])


def test_exactly_the_limits_pass():
    data = SEVERAL["GIF"]
    assert FakeProtector(max_frames=3, max_pixels=3 * 3072, max_bytes=len(data)).protect(data)


def test_bombs_are_refused_and_pillows_limit_is_untouched(forbid_decoding):
    png, gif, before = STILLS["PNG"], STILLS["GIF"], Image.MAX_IMAGE_PIXELS
    header = b"IHDR" + struct.pack(">II", 100_000, 100_000) + png[24:29]
    grows = gif[:-1] + b"," + struct.pack("<4HB", 0, 0, 60_000, 60_000, 0) + b"\x08\0;"
    for bomb in (png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:], grows):
        with pytest.raises(ImageTooLarge):
            FakeProtector().protect(bomb)
    assert before == Image.MAX_IMAGE_PIXELS == 89_478_485


def test_an_endless_stream_is_stopped_at_max_bytes():
    class Endless:
        def read(self, count):
            return bytes(count)

    with pytest.raises(ImageTooLarge):
        FakeProtector(max_bytes=3_000_000).protect(Endless())


@pytest.mark.parametrize("data", [*STILLS.values(), *SEVERAL.values()], ids=identify_format)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_truncated_file_is_refused(data):
    with pytest.raises(BadImage, match="damaged or truncated"):
        FakeProtector().protect(data[: len(data) * 4 // 5])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"BMI,height,weight\n" * 9, "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n", "not an image"),
        (b"\0\0\0\x14ftypisom\0\0\0\0mp41", "not an image"),
    ],
)
def test_other_files_raise_not_a_photo(data, cause):
    with pytest.raises(NotAPhoto, match=cause):
        FakeProtector().protect(data)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"\xff\x0a" + bytes(50), "JPEG XL"),
        (b"II*\0\x10\0\0\0CR\x02\0" + bytes(50), "camera RAW"),
        (b"\0\0\0\x18ftypcrx " + bytes(50), "camera RAW"),
        (encode_image(make_portrait(), "TIFF", tiffinfo={50706: b"\1\4\0\0"}), "camera RAW"),
        (encode_image(make_portrait(), "TIFF", tiffinfo={254: 1, 330: 8}), "camera RAW"),
        (encode_image(make_portrait(), "JPEG2000"), "JPEG 2000"),
        (encode_image(make_portrait(), "PPM"), "Netpbm"),
        (encode_image(make_portrait(), "ICO"), "icon"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_formats_are_still_identified_as_images(data, name):
    with pytest.raises(BadImage, match=name) as caught:
        FakeProtector().protect(data)
    assert not isinstance(caught.value, NotAPhoto)


def test_an_unloaded_image_that_would_start_a_program_is_refused():
    with pytest.raises(BadImage, match="not supported: EPS"):
        FakeProtector().protect(decode_image(encode_image(make_portrait(), "EPS")))


@settings(max_examples=600)
@example(SEVERAL["TIFF"], [(112, 1)], None)  # Pillow reads BitsPerSample as empty.
@given(
    st.sampled_from([*STILLS.values(), *SEVERAL.values()]),
    st.lists(
        st.tuples(st.integers(0, 400) | st.integers(0, 30_000), st.integers(0, 255)), max_size=4
    ),
    st.none() | st.integers(0, 3000),
)
@pytest.mark.filterwarnings("ignore")
def test_a_truncated_or_altered_file_gives_a_result_or_bad_image(data, changes, length):
    altered = bytearray(data)
    for offset, value in changes:
        altered[offset % len(data)] = value
    try:
        result = FakeProtector(max_pixels=100_000).protect_file(altered[:length])
    except BadImage as error:
        assert not is_caused_by_a_bug(error), repr(error.__cause__)
    else:
        assert decode_image(result.data).format == result.format


def is_caused_by_a_bug(error):
    """Whether `error` wraps an exception that the SDK's own code did not mean to raise."""
    cause = error.__cause__
    if cause is None or isinstance(cause, PARSE_ERRORS):
        return False
    innermost_file = Path(traceback.extract_tb(cause.__traceback__)[-1].filename)
    # A decoder written in C adds no frame to the traceback.
    is_from_decoder = isinstance(cause, OSError | RuntimeError | SyntaxError)
    is_ours = innermost_file.is_relative_to(ROOT) and "site-packages" not in innermost_file.parts
    return is_ours and not is_from_decoder


def test_an_injected_index_error_counts_as_a_bug(monkeypatch):
    monkeypatch.setattr("atfs_sdk.photos.containers.png._make_still", lambda *_: [][0])
    with pytest.raises(BadImage) as caught:
        FakeProtector().protect(STILLS["PNG"])
    assert is_caused_by_a_bug(caught.value)
