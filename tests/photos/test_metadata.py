import zlib

import pytest
from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from atfs_sdk.testing import FakeProtector
from tests.photos.builders import insert_jpeg_segment, load_image
from tests.support import compute_difference, decode_image, encode_image, make_portrait

PROTECTOR = FakeProtector()
TAGS = {Tag.Artist: "Åsa 写真".encode(), Tag.Copyright: "(c) 2026", Tag.Model: "SECRET"}
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="r"><rdf:Description
xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:creator><rdf:Seq><rdf:li>Zoë</rdf:li></rdf:Seq>
</dc:creator><dc:coverage>SECRET place</dc:coverage>
</rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


def make_exif():
    tags = Image.Exif()
    tags.update(TAGS)
    tags[IFD.GPSInfo] = {27: b"SECRET position"}
    return tags.tobytes()


def get_artist(image):
    return image.getexif()[Tag.Artist].encode("latin-1").decode()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
def test_only_the_allow_list_survives(format):
    tags = {"tiffinfo": TAGS} if format == "TIFF" else {"exif": make_exif()}
    data = (
        encode_image(make_portrait(), format, xmp=XMP, comment=b"SECRET", **tags) + b"SECRET video"
    )
    image = PROTECTOR.protect(load_image(data))
    assert image.info.keys() <= {"exif", "dpi"}
    for output in (PROTECTOR.protect(data), encode_image(image, format)):
        assert b"SECRET" not in output
        assert get_artist(decode_image(output)) == "Åsa 写真"
        assert decode_image(output).getexif().keys() & {IFD.GPSInfo, Tag.Copyright} == {
            Tag.Copyright
        }


def test_credits_are_found_wherever_editors_put_them():
    assert (
        get_artist(decode_image(PROTECTOR.protect(encode_image(make_portrait(), "JPEG", xmp=XMP))))
        == "Zoë"
    )
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "Zoë")
    text.add_text("Comment", "SECRET")
    output = decode_image(PROTECTOR.protect(encode_image(make_portrait(), "PNG", pnginfo=text)))
    assert output.text == {"Author": "Zoë"}
    iptc = b"Photoshop 3.0\08BIM\x04\x04\0\0\0\0\0\x08\x1c\x02\x50\0\x03Zo\xeb"
    assert (
        get_artist(
            decode_image(
                PROTECTOR.protect(
                    insert_jpeg_segment(encode_image(make_portrait(), "JPEG"), 0xED, iptc)
                )
            )
        )
        == "Zoë"
    )


def test_no_embedded_image_survives(jpeg):
    stereo = encode_image(make_portrait(), "MPO", save_all=True, append_images=[make_portrait()])
    for source in (
        stereo,
        decode_image(stereo),
        insert_jpeg_segment(jpeg, 0xE0, b"JFXX\0\x10" + jpeg),
        jpeg + jpeg,
    ):
        output = PROTECTOR.protect_file(source).data
        assert output.count(b"\xff\xd8\xff") == 1 and output.index(b"\xff\xd9") == len(output) - 2
        assert decode_image(output).format == "JPEG"


@pytest.mark.parametrize(
    ("marker", "body"),
    [
        (0xE1, b"Exif\0\0junk"),
        (0xE1, b"Exif\0\0II*\0\xff\xff\xff\x7f"),
        (0xE2, b"MPF\0junk"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xE0, b"JFIF\0"),
        (0xED, b"Photoshop 3.0\08BIM\x03\xed"),
    ],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_damaged_jpeg_metadata_is_tolerated(jpeg, marker, body):
    outputs = (PROTECTOR.protect(data) for data in (jpeg, insert_jpeg_segment(jpeg, marker, body)))
    assert not compute_difference(*map(decode_image, outputs)).any()


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("chunk", "sound_crc"),
    [
        (b"tEXta\0b", False),
        (b"zTXta\0\0" + zlib.compress(bytes(9_000_000)), True),
        (b"iCCPa\0\x09junk", True),
        (b"pHYs\0", True),
        (b"eXIfjunk", True),
    ],
    ids=["checksum", "huge text", "profile", "density", "exif"],
)
def test_damaged_png_metadata_is_dropped_and_other_metadata_is_kept(chunk, sound_crc, late):
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "Zoë")
    png = encode_image(make_portrait(), "PNG", pnginfo=text)
    offset = len(png) - 12 if late else 33
    bad = (len(chunk) - 4).to_bytes(4) + chunk + (zlib.crc32(chunk) * sound_crc).to_bytes(4)
    assert PROTECTOR.protect(png[:offset] + bad + png[offset:]) == PROTECTOR.protect(png)


@pytest.mark.parametrize("format", ["WEBP", "AVIF"])
def test_damaged_exif_in_newer_formats_is_tolerated(format):
    data = encode_image(make_portrait(), format, exif=make_exif(), quality=95)
    output = PROTECTOR.protect(data.replace(b"MM\0*", b"junk"))
    assert compute_difference(decode_image(output), decode_image(data)).mean() < 6


def test_the_callers_changes_to_an_open_image_are_used():
    image = decode_image(encode_image(make_portrait(), "JPEG", exif=make_exif()))
    del image.info["exif"]
    assert "exif" not in PROTECTOR.protect(image).info
    image = decode_image(encode_image(make_portrait(), "JPEG"))
    image.draft("RGB", (32, 24))
    assert PROTECTOR.protect(image).size == (32, 24)
