"""An output has the physical size of its input."""

import pytest
from PIL import Image, ImageSequence

from atfs_sdk.testing import FakeProtector
from tests.photos.builders import load_image
from tests.support import decode_image, encode_image, make_portrait

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"]


def read_dpi(image):
    exif = image.getexif()
    return tuple(map(round, image.info.get("dpi") or (exif[282], exif[283])))


@pytest.mark.parametrize("source_format", FORMATS)
@pytest.mark.parametrize("output_format", [*FORMATS, "BMP"])
@pytest.mark.parametrize(("orientation", "expected"), [(3, (204, 98)), (6, (98, 204))])
def test_density_is_kept_and_follows_rotation(source_format, output_format, orientation, expected):
    exif = Image.Exif()
    exif.update({274: orientation, 282: 204, 283: 98, 296: 2})
    data = encode_image(make_portrait(16, 8), source_format, exif=exif)
    protector = FakeProtector(output_format=output_format, quality=100)
    assert read_dpi(decode_image(protector.protect(data))) == expected


@pytest.mark.parametrize("format", FORMATS)
def test_a_returned_image_saves_its_density(format):
    image = FakeProtector().protect(
        load_image(encode_image(make_portrait(), "JPEG", dpi=(300, 150)))
    )
    assert read_dpi(decode_image(encode_image(image, format))) == (300, 150)


def test_each_page_keeps_its_own_density():
    rotated, metric = make_portrait(), make_portrait()
    rotated.encoderinfo = {"dpi": (204, 98), "tiffinfo": {274: 8}}
    metric.encoderinfo = {"dpi": None, "tiffinfo": {282: 100, 283: 100, 296: 3}}
    data = encode_image(
        make_portrait(), "TIFF", dpi=(300, 300), save_all=True, append_images=[rotated, metric]
    )
    for source in (data, load_image(data)):
        pages = ImageSequence.Iterator(decode_image(FakeProtector().protect_file(source).data))
        assert [read_dpi(page) for page in pages] == [(300, 300), (98, 204), (254, 254)]
