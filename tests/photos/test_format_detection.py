"""A file passes as "other" only when nothing suggests a raster image."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from atfs_sdk import BadImage, NotAPhoto
from atfs_sdk.photos.formats import HEAD_BYTES, READABLE_FORMATS, may_be_image
from atfs_sdk.testing import FakeProtector
from tests.support import encode_image, make_portrait

RARE = ["TGA", "PCX", "SGI", "DDS", "DIB", "ICO", "PPM", "QOI", "JPEG2000"]
ICON = encode_image(make_portrait(), "ICO", bitmap_format="bmp")
IMAGES = {
    format: encode_image(make_portrait(200, 150), format)
    for format in [*READABLE_FORMATS[:-1], *RARE]
}
IMAGES |= {
    "XBM": encode_image(make_portrait().convert("1"), "XBM"),
    "PCX with a palette": encode_image(make_portrait(300, 300).quantize(), "PCX"),
    "PPM as text": b"P3\n1 1\n255\n1 2 3\n",
    "cursor": b"\0\0\2" + ICON[3:],
    "icon with odd fields": ICON[:9] + b"\7\7\7" + ICON[12:],
    "JPEG after a byte order mark": b"\xef\xbb\xbf" + IMAGES["JPEG"],
    "PNG after a blank line": b"\r\n" + IMAGES["PNG"],
}


def make_zip():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.jpg", IMAGES["JPEG"])
    return file.getvalue()


OTHERS = {
    "notes.txt": b"MMORPG reading list\n",
    "latin.txt": "MMORPG à lire".encode("latin-1"),
    "formats.txt": b"GIF89a is a format from 1989.\n",
    "table.csv": b"BMI,height,weight\n" * 9,
    "tasks.txt": b"P1 is the highest priority\n",
    "fields.txt": b"FOVb is a field of view\nicns are icons\n",
    "data.json": json.dumps({"a": 1}).encode(),
    "clip.mp4": b"\0\0\0\x14ftypisom\0\0\0\0mp41" + bytes(99),
    "clip.mpg": b"\0\0\1\xb3\x14\0\xf0\x13" + bytes(99),
    "clip.webm": b"\x1aE\xdf\xa3" + bytes(99),
    "sound.wav": b"RIFF\x24\0\0\0WAVEfmt " + bytes(99),
    "paper.pdf": encode_image(make_portrait(), "PDF"),
    "figure.eps": encode_image(make_portrait(), "EPS"),
    "logo.svg": b'<svg xmlns="http://www.w3.org/2000/svg"/>',
    "weights.h5": b"\x89HDF\r\n\x1a\n" + bytes(99),
    "ride.fit": b"\x0e\x10\0\0\0\0\0\0.FIT" + bytes(99),
    "photos.zip": make_zip(),
    "zeros.bin": bytes(5000),
    "empty": b"",
}


@pytest.mark.parametrize("case_name", IMAGES)
def test_an_image_is_identified_by_its_header_and_is_protected_or_refused_as_one(case_name):
    data = IMAGES[case_name]
    assert may_be_image(data[:HEAD_BYTES], "notes.txt", "text/plain")
    if case_name not in READABLE_FORMATS:
        with pytest.raises(BadImage, match="not supported") as caught:
            FakeProtector().protect(data)
        assert not isinstance(caught.value, NotAPhoto)


@pytest.mark.parametrize("name", OTHERS)
def test_videos_documents_and_data_pass(name):
    file = io.BytesIO(OTHERS[name])
    position = file.seek(min(3, len(OTHERS[name])))
    assert not may_be_image(file, name, "application/octet-stream")
    assert file.tell() == position


def test_random_data_passes():
    random = np.random.default_rng(0)
    assert not any(may_be_image(random.bytes(600)) for _ in range(500))


def test_a_name_or_a_declared_type_is_enough():
    for name in ["me.JPG", "a/b.heic", "me.png. ", "raw.CR2"]:
        assert may_be_image(b"text", name)
    assert may_be_image(b"text", None, " Image/JPEG; charset=binary")
    assert not may_be_image(b"text", "logo.svg", "image/svg+xml")


def test_no_reader_that_starts_a_program_is_opened(monkeypatch):
    Image.init()
    opened_files = []
    monkeypatch.setitem(Image.OPEN, "EPS", (lambda *file: opened_files.append(file), None))
    assert not may_be_image(OTHERS["figure.eps"]) and not opened_files
