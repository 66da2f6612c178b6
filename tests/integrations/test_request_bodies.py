"""What every request-level adapter does with a body. Each app here echoes the body that it gets."""

import base64
import email
import email.policy
import gzip
import random
import tempfile
from contextlib import ExitStack
from typing import NamedTuple

import brotli
import fastapi
import flask
import pytest
from compression import zstd
from django.test import Client
from fastapi.testclient import TestClient
from PIL import Image
from urllib3 import encode_multipart_formdata
from werkzeug.test import EnvironBuilder

from atfs_sdk import Skip
from atfs_sdk.integrations import asgi
from atfs_sdk.integrations import fastapi as our_fastapi
from atfs_sdk.integrations import flask as our_flask
from atfs_sdk.integrations.originals import Originals
from atfs_sdk.testing import FakeProtector
from tests.integrations.django_site import PACKAGE_PREFIX, add_middleware, configure_site
from tests.support import (
    decode_image,
    encode_image,
    get_shared_path,
    is_flipped_once,
    make_portrait,
)

FORM = "multipart/form-data; boundary=edge"


class EchoResponse(NamedTuple):
    status: int
    headers: dict
    body: bytes


def make_django_sender(stack, protector, options):
    stack.enter_context(configure_site("unused", protector, **options))
    stack.enter_context(add_middleware(PACKAGE_PREFIX + "ProtectUploadsMiddleware"))

    def send(url, body, headers):
        response = Client().put(url, body, headers.pop("Content-Type"), headers=headers)
        return EchoResponse(response.status_code, response.headers, response.content)

    return send


def make_flask_sender(stack, protector, options):
    app, request = flask.Flask(__name__), flask.request
    our_flask.ProtectUploads(app, protector, **options)

    @app.put("/echo")
    def echo():
        body = request.get_data()
        headers = {"Seen-Length": request.content_length, "Content-Type": request.content_type}
        return body, int(request.args.get("status", 200)), headers

    def send(url, body, headers):
        response = app.test_client().put(url, data=body, headers=headers)
        return EchoResponse(response.status_code, response.headers, response.data)

    return send


def make_echo_app(**settings):
    app = fastapi.FastAPI(**settings)

    @app.put("/echo")
    async def echo(request: fastapi.Request, status: int = 200):
        body, sent = await request.body(), request.headers
        if status != 200:
            raise fastapi.HTTPException(status)
        headers = {"Seen-Length": sent["content-length"], "Content-Type": sent["content-type"]}
        return fastapi.Response(body, headers=headers)

    return app


def wrap_asgi_app(app):
    def send(url, body, headers):
        response = TestClient(app).put(url, content=body, headers=headers)
        return EchoResponse(response.status_code, response.headers, response.content)

    return send


def make_asgi_sender(stack, protector, options):
    return wrap_asgi_app(asgi.ProtectUploadsMiddleware(make_echo_app(), protector, **options))


def make_dependency_sender(stack, protector, options):
    dependency = fastapi.Depends(our_fastapi.ProtectUploads(protector, **options))
    app = make_echo_app(dependencies=[dependency])
    if "originals" in options:
        app.add_middleware(our_fastapi.OriginalsMiddleware)
    return wrap_asgi_app(app)


@pytest.fixture(
    params=[make_django_sender, make_flask_sender, make_asgi_sender, make_dependency_sender]
)
def site(request):
    with ExitStack() as stack:

        def build(protector=None, **options):
            send = request.param(stack, protector or FakeProtector(), options)
            return lambda body, content_type, query="", **headers: send(
                f"/echo{query}", body, {"Content-Type": content_type, **headers}
            )

        yield build


def encode_form(*fields):
    return encode_multipart_formdata(fields, "edge")[0]


def parse_parts(body):
    message = email.message_from_bytes(
        f"Content-Type: {FORM}\r\n\r\n".encode() + body, policy=email.policy.HTTP
    )
    return [
        (part.get_filename(), part.get_content_type(), part.get_payload(decode=True))
        for part in message.iter_parts()
    ]


@pytest.mark.parametrize(
    "declared", ["image/jpeg", "application/octet-stream", "application/x-www-form-urlencoded"]
)
def test_a_raw_photo_is_protected_whatever_its_declared_type(site, png, declared):
    actual = site()(png, declared)
    assert is_flipped_once(png, actual.body) and actual.headers["Content-Type"] == "image/png"
    assert int(actual.headers["Seen-Length"]) == len(actual.body)


def test_a_raw_body_that_cannot_be_protected_is_refused(site, png):
    send = site(FakeProtector(max_bytes=20_000))
    bodies = [png[:300], png + bytes(3_000_000), b"junk", encode_image(make_portrait(), "TGA")]
    assert [send(body, "image/png").status for body in bodies] == [400, 413, 415, 400]
    actual = send(png[:300], "image/png", Accept="application/json")
    assert actual.headers["Content-Type"] == "application/json" and b"truncated" in actual.body


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (b"a=1&b=%20", "application/x-www-form-urlencoded"),
        (b'{"a": "' + b"x" * 100_000 + b'"}', "application/json"),
        (b"<svg/>", "image/svg+xml"),
        (b"\0\0\0\x18ftypmp42" + bytes(50_000), "video/mp4"),
        (encode_form(("a", "1"), ("f", ("a.pdf", b"%PDF")), ("g", ("", b"", "image/png"))), FORM),
        (b"--edge\nContent-Disposition: form-data; name=a\n\nno ending", FORM),
    ],
    ids=range(6),
)
def test_a_body_without_a_photo_arrives_byte_for_byte(site, body, content_type):
    actual = site()(body, content_type)
    assert (actual.status, actual.body, actual.headers["Content-Type"]) == (200, body, content_type)


def test_only_the_photos_in_a_multipart_body_change(site, png):
    body = encode_form(("a", "é\r\n"), ("f", ("né.txt", png)), ("f", ("b.txt", b"\r\ntext\n")))
    actual = site()(body, FORM)
    text, photo, other = parse_parts(actual.body)
    assert [text, other] == parse_parts(body)[::2] and int(actual.headers["Seen-Length"]) == len(
        actual.body
    )
    assert photo[:2] == ("né.txt.png", "image/png") and is_flipped_once(png, photo[2])


@pytest.mark.parametrize(
    ("headers", "encode"),
    [
        (b"content-disposition:form-data;name=f;FILENAME=a\r\n\r\n", bytes),
        (b"Content-Disposition: form-data; name=f; filename*=UTF-8''%C3%A9%0D%0A\r\n\r\n", bytes),
        (b'Content-Disposition: form-data; name=f;\r\n filename="C:\\a\\b.png"\r\n\r\n', bytes),
        (b'Content-Disposition: form-data; name=f; filename=""\n\n', bytes),
        (b"Content-Type: application/octet-stream\r\n\r\n", bytes),
        (b"junk\r\nContent-Disposition : form-data; name=f; filename=a\r\n\r\n", bytes),
        (
            b"Content-Disposition: form-data; name=f; filename=a\r\n"
            b"Content-Transfer-Encoding: base64\r\n\r\n",
            base64.encodebytes,
        ),
    ],
    ids=range(7),
)
def test_a_photo_is_found_however_a_client_writes_its_part(site, png, headers, encode):
    actual = site()(b"--edge\r\n" + headers + encode(png) + b"\r\n--edge--\r\n", FORM)
    assert is_flipped_once(png, parse_parts(actual.body)[0][2])


def test_a_body_that_parsers_would_read_differently_is_refused(site, png):
    send, body = site(), encode_form(("f", ("a", png)))
    assert send(body.replace(b"--edge\r\n", b"--edge\r\na: b\n\nc: d\r\n"), FORM).status == 400
    assert send(body, "multipart/form-data; boundary=other; boundary=edge").status == 400


def test_too_many_photos_are_refused_before_any_work(site):
    fake, photo = FakeProtector(), ("f", ("a.png", encode_image(make_portrait(8, 8), "PNG")))
    send = site(fake)
    assert send(encode_form(*[photo] * 300), FORM).status == 413 and not fake.calls
    assert send(encode_form(*[photo] * 20, *[("f", ("a.txt", b"a"))] * 200), FORM).status == 200


def test_too_many_compressed_parts_are_refused(site):
    assert site()(encode_form(*[("f", ("a.gz", gzip.compress(b"a")))] * 1001), FORM).status == 413


def test_refusing_other_files_does_not_affect_other_requests(site):
    send = site(other_files="refuse")
    assert (
        send(b"{}", "application/json").status == send(encode_form(("a", "1")), FORM).status == 200
    )
    assert send(encode_form(("f", ("a.txt", b"a"))), FORM).status == 415
    assert send(b"a", "text/plain", **{"Content-Disposition": "a; filename=b"}).status == 415


def test_a_skipped_photo_is_still_cleaned_and_sized(site, png):
    class OptOut:
        def should_protect(self, upload):
            return Skip("no")

    actual = site(FakeProtector(max_side=16, hooks=[OptOut()]))(png + b"secret", "image/png")
    assert decode_image(actual.body).size == (16, 12) and b"secret" not in actual.body


def test_an_original_stays_only_if_the_request_is_not_rejected(site, png, tmp_path):
    send = site(originals=tmp_path)
    assert send(png, "image/png", "?status=401").status == 401
    assert send(encode_form(("f", ("a", png)), ("f", ("b", png[:300]))), FORM).status == 400
    assert not list(tmp_path.iterdir())
    assert Originals(tmp_path).read(send(png, "image/png").body) == png
    assert send(png, "image/png", "?status=500").status == 500  # The view may have stored it.
    assert len(list(tmp_path.iterdir())) == 2


def test_no_damage_to_a_parts_headers_lets_werkzeug_find_the_original():
    png, generator = encode_image(make_portrait(8, 8), "PNG"), random.Random(0)
    send, protected_count = make_flask_sender(None, FakeProtector(), {}), 0
    for _ in range(150):
        body = encode_form(("f", ("a.bin", png)))
        for _ in range(generator.randint(1, 4)):
            offset = generator.randrange(body.index(png))
            body = body[:offset] + bytes([generator.choice(b'\r\n";:= -*\\\xff\0')]) + body[offset:]
        actual = send("/echo", body, {"Content-Type": FORM})
        assert actual.status in (200, 400, 415)
        request = EnvironBuilder(method="PUT", data=actual.body, content_type=FORM).get_request()
        files = [file.read() for _, file in request.files.items(multi=True)]
        assert png not in files
        protected_count += b"atfs-seal" in actual.body
    assert protected_count > 120  # Refusing every request must not pass this test.


@pytest.mark.parametrize(
    "declared",
    [
        FORM,
        "multipart/form-data",
        "multipart/mixed; boundary=JFIF",
        "application/grpc",
        "application/connect+proto",
        "application/x-ndjson",
    ],
)
def test_no_declared_type_exempts_a_raw_photo(site, declared):
    send = site()
    for format in ("JPEG", "AVIF", "BMP"):
        actual = send(encode_image(make_portrait(), format), declared)
        assert actual.status == 200 and b"atfs-seal" in actual.body
        assert actual.headers["Content-Type"] == f"image/{format.lower()}"


@pytest.mark.parametrize(
    ("compress", "encoding"),
    [(gzip.compress, "gzip"), (zstd.compress, "identity"), (brotli.compress, "br"), (bytes, "br")],
)
def test_a_compressed_body_is_inspected(site, png, compress, encoding):
    send, headers = site(), {"Content-Encoding": encoding}
    assert is_flipped_once(png, send(compress(png), "text/plain", **headers).body)
    actual = send(compress(encode_form(("f", ("a", png)))), FORM, **headers)
    assert is_flipped_once(png, parse_parts(actual.body)[0][2])
    for body, content_type in [(b'{"a": 1}', "application/json"), (encode_form(("a", "1")), FORM)]:
        assert send(compress(body), content_type, **headers).body == compress(body)


def test_a_wrong_boundary_hides_no_photo_after_a_preamble_or_without_headers(site, png):
    for start in (b"text\r\n--edge\r\nContent-ID: a", b"--edge"):
        body = start + b"\r\n\r\n" + png + b"\r\n--edge--\r\n"
        response = site()(body, "multipart/mixed; boundary=other")
        assert response.status == 200 and png not in response.body and b"atfs-seal" in response.body


def test_a_delimiter_inside_an_svg_hides_no_photo(site, png):
    svg = b'<svg><!--\n-->\n<image href="data:image/png;base64,%s"/></svg>' % base64.b64encode(png)
    for boundary in ("other", '">"'):
        assert site()(svg, f"multipart/mixed; boundary={boundary}").status == 400


def test_a_decompression_bomb_is_refused(site, png):
    bomb = zstd.compress(png + bytes(33_000_000))
    assert site(FakeProtector(max_bytes=99_999))(bomb, "text/plain").status == 413


@pytest.mark.parametrize("declared", [FORM, "multipart/related; boundary=other", "text/plain"])
@pytest.mark.parametrize(
    "part_start",
    [
        b"Content-Disposition: form-data; name=f\r\n\r\n",
        b"\r\n",
        b"Content-Type: multipart/mixed; boundary=in\r\n\r\n--in\r\nContent-ID: a\r\n\r\n",
    ],
    ids=["no file name", "no headers", "nested"],
)
def test_a_photo_in_any_part_is_protected(site, png, declared, part_start):
    ending = b"\r\n--in--" if b"--in" in part_start else b""
    body = encode_form(("a", "1"), ("b", "2")).replace(
        b'Content-Disposition: form-data; name="b"\r\n\r\n2', part_start + png + ending
    )
    actual = site()(body, declared)
    assert actual.status == 200 and png not in actual.body and b"atfs-seal" in actual.body


def test_a_wrapped_photo_is_refused_in_any_position(site, png):
    svg = b'<svg><image href="data:image/png;base64,%s"/></svg>' % base64.b64encode(png)
    send, padded_svg = site(), svg.replace(b"<image", b"<g/>" * 9000 + b"<image")
    for body, content_type in [
        (padded_svg, "image/svg+xml"),
        (svg, FORM),
        (gzip.compress(svg), "text/plain"),
        (encode_form(("f", ("a.svg", svg))), FORM),
        (encode_form(("f", svg)), FORM),
        (encode_form(("f", ("a.gz", gzip.compress(png)))), FORM),
        (encode_form(("f", gzip.compress(png))), FORM),
        (b"--edge\r\n" + encode_image(make_portrait(), "JPEG") + b"\r\n--edge--", FORM),
    ]:
        assert send(body, content_type).status == 400


def test_a_full_temporary_directory_is_a_503(site, png, monkeypatch):
    def open_full_file(**_):
        return open("/dev/full", "r+b")  # noqa: PTH123

    send = site()
    monkeypatch.setattr(tempfile, "TemporaryFile", open_full_file)
    monkeypatch.setattr("django.conf.settings.FILE_UPLOAD_MAX_MEMORY_SIZE", 10**7)
    actual = send(png + bytes(5_000_000), "image/png")
    assert (actual.status, actual.headers["Retry-After"]) == (503, "5")


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        (
            "filename=\"=?utf-8?B?w6kucG5n?=\"; filename*=utf-8''%C3%A9.png",
            "filename=\"=?utf-8?B?w6kucG5n?=\"; filename*=utf-8''%C3%A9.png",
        ),
        ("filename*=utf-8''%C3%A9", "filename*=utf-8''%C3%A9.png"),
        (
            "filename=a.html; filename*=utf-8''b.png",
            "filename=\"a.html.png\"; filename*=utf-8''b.png",
        ),
        ('filename="😀.png"', 'filename="upload.png"'),
        (f'filename="{"é" * 1300}.gif"', f'filename="{"é" * 125}.png"'),
    ],
    ids=range(5),
)
def test_each_file_name_parameter_is_kept_and_fits_the_output(site, png, parameters, expected):
    start = f"--edge\r\nContent-Disposition: form-data; name=f; {parameters}\r\n\r\n".encode()
    actual = site()(start + png + b"\r\n--edge--\r\n", FORM)
    assert f'form-data; name="f"; {expected}\r\n'.encode() in actual.body


@pytest.mark.parametrize(
    "send_through", [make_flask_sender, make_asgi_sender, make_dependency_sender]
)
def test_the_default_work_limit_fits_a_30_second_worker_timeout(send_through):
    frames = [Image.new("L", (640, 480), shade) for shade in range(100)]
    gif, fake = (
        encode_image(frames[0], "GIF", save_all=True, append_images=frames[1:]),
        FakeProtector(),
    )
    assert 30 < fake.survey(gif).seconds < 55
    actual = send_through(ExitStack(), fake, {})("/echo", gif, {"Content-Type": "image/gif"})
    assert actual.status == 413 and b"max_request_seconds=25" in actual.body and not fake.calls


def test_no_real_image_passes_unchanged(site):
    send, names = site(), ["other*", "tiff_lab16.tif", "png_cgbi.png", "dng*", "jpeg_no_eoi.jpg"]
    paths = [path for name in names for path in get_shared_path("odd-files").glob(name)]
    assert len(paths) >= len(names)
    for path in paths:
        data = path.read_bytes()
        for actual in (send(data, "text/plain"), send(encode_form(("f", ("me.txt", data))), FORM)):
            assert actual.status == 400 or b"atfs-seal" in actual.body, path.name
    text = get_shared_path("odd-files", "notes_mmorpg.txt").read_bytes()
    assert send(text, "text/plain").body == text
