"""A compressed image, or an SVG that embeds a raster image, never passes as another file."""

import base64
import gzip
import io
import random
import tarfile
import zlib
from urllib.parse import quote

import brotli
import pytest
from compression import zstd
from PIL import Image

from atfs_sdk import BadImage, ImageTooLarge, Upload
from atfs_sdk.integrations.gate import Gate, Unchanged
from atfs_sdk.integrations.gate.compression import COMPRESSED_HEAD_BYTES
from atfs_sdk.integrations.gate.sniffing import reject_wrapped_image
from atfs_sdk.testing import FakeProtector
from tests.support import encode_image, get_shared_path, make_portrait

JPEG = encode_image(make_portrait(), "JPEG")
BASE64 = base64.b64encode(JPEG).decode()
COMPRESSORS = [
    (gzip.compress, None),
    (zlib.compress, None),
    (zstd.compress, None),
    (lambda data: gzip.compress(data[:1]) + gzip.compress(data[1:]), "gzip"),
    (lambda data: zstd.compress(gzip.compress(data)), "identity"),
    (lambda data: zlib.compress(data, wbits=-15), "deflate"),
    (lambda data: brotli.compress(data, quality=1), "BR"),
    (lambda data: gzip.compress(brotli.compress(data, quality=1)), "br, gzip"),
]


def make_svg(content, prolog=""):
    return f'{prolog}<svg xmlns="http://www.w3.org/2000/svg">{content}</svg>'.encode()


def embed(uri, prolog=""):
    return make_svg(f'<image href="{uri}"/>', prolog)


def embed_svg(svg):
    return embed("data:image/svg+xml;base64," + base64.b64encode(svg).decode())


WRAPPED = embed(f"data:image/jpeg;base64,{BASE64}")


@pytest.mark.parametrize(("compress", "content_encoding"), COMPRESSORS, ids=range(len(COMPRESSORS)))
def test_compression_hides_no_image_and_refuses_no_other_file(compress, content_encoding):
    noise = random.Random(0).randbytes(600 * 600 * 3)
    large = encode_image(Image.frombytes("RGB", (600, 600), noise), "JPEG", quality=100)
    assert len(compress(large)) > COMPRESSED_HEAD_BYTES
    for content in (JPEG, large, WRAPPED):
        with pytest.raises(BadImage, match=r"JPEG image compressed|SVG embeds"):
            reject_wrapped_image(io.BytesIO(compress(content)), content_encoding)
    for content in (b"", b'{"a": 1}', make_svg("<g/>"), b"data" + noise):
        stream = io.BytesIO(compress(content))
        reject_wrapped_image(stream, content_encoding)
        assert stream.tell() <= COMPRESSED_HEAD_BYTES


def test_damage_or_padding_in_the_compression_hides_no_image():
    bad_checksum = gzip.compress(encode_image(make_portrait(), "BMP"))[:-8] + bytes(8)
    padded = gzip.compress(b"") * 20_000 + gzip.compress(JPEG)
    for data in (bad_checksum, padded, gzip.compress(JPEG)[:900]):
        with pytest.raises(BadImage):
            reject_wrapped_image(io.BytesIO(data))


@pytest.mark.parametrize(
    "svg",
    [
        WRAPPED,
        WRAPPED[:-3],
        WRAPPED.decode().encode("utf-16"),
        embed(f"DATA:;base64,{base64.encodebytes(JPEG).decode()}"),
        embed(f"d&#97;ta:text/plain;base64,{BASE64}"),
        embed(f"data:,{quote(encode_image(make_portrait(), 'PNG'))}"),
        embed(f"&a;ta:;base64,{BASE64}", '<!DOCTYPE svg [<!ENTITY b "<g/>"><!ENTITY a "da">]>'),
        embed(f"data:;base64,{BASE64}", f"<?xml version='1.0'?><!-- <a> {'x' * 20_000} -->"),
        make_svg(f"<style>a {{ fill: url(data:image/jpeg;base64,{BASE64}) }}</style>"),
        embed_svg(embed_svg(WRAPPED)),
        embed_svg(gzip.compress(WRAPPED)),
        embed(f"data:image/svg+xml,{quote(WRAPPED)}"),
    ],
    ids=range(12),
)
def test_an_svg_with_a_raster_image_is_refused_under_any_name(svg, recorder):
    with pytest.raises(BadImage, match="SVG embeds"):
        Gate(FakeProtector(hooks=[recorder])).process_upload(
            io.BytesIO(svg), Upload("a.txt"), "text/plain"
        )
    assert recorder.event_names == ["error"]


def test_the_shared_svg_is_refused():
    with (
        get_shared_path("odd-files", "svg_wrapping_jpeg.svg").open("rb") as file,
        pytest.raises(BadImage),
    ):
        Gate(FakeProtector()).process_upload(file, Upload("a.svg"))


def test_other_drawings_and_archives_pass():
    archive, member = io.BytesIO(), tarfile.TarInfo("a.jpg")
    member.size = len(JPEG)
    with tarfile.open(fileobj=archive, mode="w:gz") as writer:
        writer.addfile(member, io.BytesIO(JPEG))
    font = base64.b64encode(b"wOF2" + bytes(99)).decode()
    for data in [
        make_svg("<text>data: 1, 2</text>"),
        embed("logo.png"),
        make_svg(f"<style>@font-face {{ src: url(data:font/woff2;base64,{font}) }}</style>"),
        embed_svg(make_svg("<g/>")),
        b"x^2 + y^2\n" * 40_000,
        archive.getvalue(),
    ]:
        assert isinstance(
            Gate(FakeProtector()).process_upload(io.BytesIO(data), Upload("a")), Unchanged
        )


def test_an_svg_past_a_limit_is_refused():
    large = make_svg(" " * 32_000_000)
    for data in (
        large,
        gzip.compress(make_svg(" " * 999_999)),
        make_svg('<a href="data:,a"/>' * 1001),
    ):
        with pytest.raises(ImageTooLarge):
            reject_wrapped_image(io.BytesIO(data))
