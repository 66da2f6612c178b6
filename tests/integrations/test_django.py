import asyncio
import base64
import gzip
import io

import pytest
from django.conf import settings
from django.core import checks
from django.core.files.base import ContentFile
from django.core.files.storage import storages
from django.db.migrations.writer import MigrationWriter
from django.test import AsyncClient, Client, override_settings
from PIL import Image
from storages.backends.s3 import S3Storage

from atfs_sdk import BadImage, ConfigurationError, NotAPhoto, Overloaded
from atfs_sdk.integrations.django import ProtectedStorage
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.integrations.originals import Originals, compute_original_name
from atfs_sdk.integrations.s3 import S3Handler
from atfs_sdk.testing import FakeProtector
from tests.integrations.django_site import (
    PACKAGE_PREFIX,
    add_middleware,
    configure_site,
    make_upload,
    models,
    send_form,
    strip_token,
    urls,
)
from tests.support import ROOT, encode_image, is_flipped_once, make_portrait

LARGE_PHOTO = encode_image(
    make_portrait(1000, 1000), "BMP"
)  # over the 2.5 MB that Django keeps in memory


@pytest.fixture(autouse=True)
def protector(tmp_path):
    urls.received_files.clear()
    with configure_site(tmp_path) as protector:
        yield protector


@pytest.fixture
def middleware():
    with add_middleware(PACKAGE_PREFIX + "ProtectUploadsMiddleware"):
        yield


@pytest.mark.parametrize(
    ("method", "url"), [("POST", "/plain"), ("POST", "/rest"), ("PUT", "/rest"), ("PATCH", "/rest")]
)
@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("earlier", [[], [f"{urls.__name__}.parse_form"]])
def test_the_middleware_replaces_every_photo(protector, png, method, url, on_disk, earlier):
    second = LARGE_PHOTO if on_disk else encode_image(make_portrait(), "BMP")
    with add_middleware(*earlier, PACKAGE_PREFIX + "ProtectUploadsMiddleware"):
        response = send_form(
            method, url, f=[make_upload(png), make_upload(second), make_upload(b"text")]
        )
    assert response.status_code == 200
    assert [file[:2] for file in urls.received_files] == [
        ("a.txt.png", "image/png"),
        ("a.txt.bmp", "image/bmp"),
        ("a.txt", "text/plain"),
    ]
    for original, (_, _, size, data, stored) in zip(
        [png, second], urls.received_files, strict=False
    ):
        assert is_flipped_once(original, data) and size == len(data) and stored == data
    assert urls.received_files[2][3] == b"text"
    assert [call.upload.context["field"] for call in protector.calls] == ["f", "f"]


@pytest.mark.parametrize("charset", ["utf-8", "latin-1"])
def test_a_photo_that_earlier_middleware_parsed_as_text_is_refused(jpeg, png, charset):
    def post_field(value):
        body = b'--b\r\nContent-Disposition: form-data; name="f"\r\n\r\n%s\r\n--b--\r\n' % value
        content_type = f"multipart/form-data; boundary=b; charset={charset}"
        return Client().generic("POST", "/plain", body, content_type).status_code

    svg = b'<svg xmlns="http://www.w3.org/2000/svg"><image href="data:image/png;base64,%s"/></svg>'
    with add_middleware(f"{urls.__name__}.parse_form", PACKAGE_PREFIX + "ProtectUploadsMiddleware"):
        for value in (jpeg, png, gzip.compress(jpeg), svg % base64.b64encode(png)):
            assert post_field(value) == 400
        for value in (b"", "BM is a caf\u00e9".encode(), b"GIF89a is a format", b"<svg/>"):
            assert post_field(value) == 200


def test_a_raw_upload_to_rest_framework(middleware, png):
    Client().put(
        "/raw", png, "text/plain", headers={"Content-Disposition": "attachment; filename=a"}
    )
    assert urls.received_files[0][0] == "a.png" and is_flipped_once(png, urls.received_files[0][3])


def test_a_cached_body_does_not_bring_the_original_back(protector, png):
    earlier = [f"{urls.__name__}.{name}" for name in ("cache_body", "parse_form")]
    with add_middleware(*earlier, PACKAGE_PREFIX + "ProtectUploadsMiddleware"):
        send_form("POST", "/rest", f=make_upload(png))
    assert is_flipped_once(png, urls.received_files[0][3]) and len(protector.calls) == 1


def test_under_asgi_the_work_is_off_the_event_loop(middleware, protector, png):
    class EventLoopCheckHook:
        def should_protect(self, upload):
            assert asyncio._get_running_loop() is None

    protector.hooks = protector.hooks.with_hook(EventLoopCheckHook())
    assert asyncio.run(AsyncClient().post("/async", {"f": make_upload(png)})).status_code == 200
    assert is_flipped_once(png, urls.received_files[0][3])


def test_a_forged_request_is_not_processed(middleware, protector, png):
    assert (
        Client(enforce_csrf_checks=True).post("/plain", {"f": make_upload(png)}).status_code == 403
    )
    assert not protector.calls


@pytest.mark.parametrize(("method", "url"), [("POST", "/plain"), ("PUT", "/rest")])
def test_refusals_name_their_cause(middleware, protector, png, method, url):
    response = send_form(method, url, f=make_upload(png[:300]))
    assert response.status_code == 400 and "truncated" in response.text
    with override_settings(ATFS={"max_pixels": 9, "OTHER_FILES": "refuse"}):
        assert [
            send_form(method, url, f=make_upload(data)).status_code for data in (png, b"text")
        ] == [
            413,
            415,
        ]
    protector.error = Overloaded("busy")
    response = send_form(method, url, f=make_upload(png))
    assert (response.status_code, response["Retry-After"], urls.received_files) == (503, "5", [])


def test_a_refusal_echoes_the_request_id(middleware, png):
    response = Client().put("/echo", png[:300], "image/png", headers={"X-Request-ID": "abc-1"})
    assert (response.status_code, response["X-Request-ID"]) == (400, "abc-1")


def test_every_route_to_the_field_is_protected(png):
    created = models.Profile.objects.create(photo=make_upload(png))
    direct = models.Profile()
    direct.photo.save("b.png", ContentFile(png))
    for profile in (created, direct):
        assert is_flipped_once(png, profile.photo.read())
        profile.refresh_from_db()
        profile.save()
        assert is_flipped_once(png, profile.photo.storage.open(profile.photo.name).read())
    assert strip_token(created.photo.name) == "photos/a.txt.png"
    with pytest.raises(NotAPhoto):
        direct.photo.save("c.png", ContentFile(b"text"))


def test_the_fields_dimensions_are_those_of_the_upright_photo():
    exif = Image.Exif()
    exif[274] = 6
    profile = models.Profile.objects.create(
        photo=make_upload(encode_image(make_portrait(), "JPEG", exif=exif))
    )
    assert profile.photo.width == models.Profile.objects.get(pk=profile.pk).width == 48


def test_the_admin_takes_heic_and_shows_why_a_photo_is_refused(protector, png):
    from django.contrib.auth.models import User

    client, url = Client(), "/admin/site/profile/add/"
    client.force_login(User.objects.create_superuser("admin"))
    assert "truncated" in client.post(url, {"photo": make_upload(png[:300])}).text
    assert "not an image" in client.post(url, {"photo": make_upload(b"text")}).text
    protector.calls.clear()
    heic = (ROOT / "tests" / "photos" / "turned.heic").read_bytes()
    assert client.post(url, {"photo": make_upload(heic, "a.heic")}).status_code == 302
    profile = models.Profile.objects.last()
    assert strip_token(profile.photo.name) == "photos/a.heic.jpg"
    assert (profile.width, len(protector.calls)) == (64, 1)


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
def test_rest_framework_updates_the_field(protector, png, jpeg, method):
    profile = models.Profile.objects.create(photo=make_upload(png))
    url = f"/profiles/{profile.pk}"
    assert send_form(method, url, photo=make_upload(LARGE_PHOTO, "b.bmp")).status_code == 200
    assert send_form(method, url, photo=make_upload(jpeg[:-300], "c.jpg")).status_code == 400
    protector.error = Overloaded("busy")
    with add_middleware(PACKAGE_PREFIX + "RefusalMiddleware"):
        assert send_form(method, url, photo=make_upload(png, "d.png")).status_code == 503
    profile.refresh_from_db()
    assert is_flipped_once(LARGE_PHOTO, profile.photo.open().read())


def test_no_protection_setting_enters_a_migration():
    fields = [models.Profile._meta.get_field(name) for name in ("photo", "attachment")]
    code = " ".join(MigrationWriter.serialize(field)[0] for field in fields)
    assert "secret" not in code
    assert (
        PACKAGE_PREFIX + "ProtectedImageField(" in code
        and PACKAGE_PREFIX + "ProtectedStorage(" in code
    )


def test_the_storage_protects_what_is_saved_and_refuses_direct_writes(png, tmp_path):
    class Stream(io.BytesIO):
        def seekable(self):
            return False

    storage = ProtectedStorage(originals="private")
    name = storage.save("d/a", Stream(png))
    assert strip_token(name) == "d/a.png" and storage.size(name)
    data = storage.open(name).read()
    assert (
        is_flipped_once(png, data)
        and storages["private"].open(compute_original_name(data)).read() == png
    )
    assert storage.open(storage.save("n.txt", ContentFile("text"))).read() == b"text"
    with pytest.raises(BadImage):
        storage.save("cut.png", ContentFile(png[:300]))
    with pytest.raises(ConfigurationError, match="save"):
        storage.open("b.png", "wb")
    assert storage.listdir("") == (["d"], ["n.txt"]) and storage.location == str(tmp_path)


def test_a_photo_passing_middleware_storage_and_s3_is_protected_once(
    middleware, protector, png, aws
):
    send_form("POST", "/plain", f=make_upload(png))
    storage = ProtectedStorage(S3Storage(bucket_name=aws.bucket, endpoint_url=aws.endpoint))
    key = storage.save("a.txt", make_upload(urls.received_files[0][3]))
    assert (strip_token(key), aws.head(key)["ContentType"]) == ("a.txt.png", "image/png")
    S3Handler(protector, aws.output, aws.s3, secret=settings.SECRET_KEY)(aws.event(key))
    assert is_flipped_once(png, aws.get(f"out/{key}")) and len(protector.calls) == 1


def test_a_view_can_still_parse_the_body_its_own_way(middleware, png):
    for method, url in [("PUT", "/parse"), ("POST", "/own-handlers")]:
        assert send_form(method, url, f=make_upload(png)).status_code == 200
        assert is_flipped_once(png, urls.received_files.pop()[3])


@pytest.mark.parametrize("layer", ["RefusalMiddleware", "ProtectUploadsMiddleware"])
def test_a_form_with_errors_leaves_no_original(png, tmp_path, layer):
    with (
        configure_site(tmp_path, ORIGINALS=tmp_path / "kept"),
        add_middleware(PACKAGE_PREFIX + layer),
    ):
        assert send_form("POST", "/form", photo=make_upload(png)).status_code == 200
        assert not list(tmp_path.glob("kept/*"))
        send_form("POST", "/form", photo=make_upload(png), title="Me")
    assert Originals(tmp_path / "kept").read(urls.received_files[0][3]) == png


def test_what_a_worker_sealed_is_not_protected_again(middleware, protector, png, monkeypatch):
    monkeypatch.setenv("ATFS_SECRET", "the workers' secret")
    (output,) = Gate(protector).protect_sizes(png, [None])
    send_form("POST", "/plain", f=make_upload(output.data))
    assert urls.received_files[0][3] == output.data


def test_an_exempt_view_gets_the_photo_as_it_was_sent(middleware, png):
    send_form("POST", "/exempt", f=make_upload(png))
    assert urls.received_files[0][3] == png


def test_the_body_is_not_refused_for_what_protection_added(middleware, jpeg):
    with override_settings(DATA_UPLOAD_MAX_MEMORY_SIZE=len(jpeg)):
        response = Client().put("/echo", jpeg, "image/jpeg")
    assert response.status_code == 200 and len(response.content) > len(jpeg)


def test_a_redirect_to_the_login_page_leaves_no_original(png, tmp_path):
    layers = [f"{urls.__name__}.parse_form", PACKAGE_PREFIX + "ProtectUploadsMiddleware"]
    with configure_site(tmp_path, ORIGINALS=tmp_path / "kept"), add_middleware(*layers):
        assert send_form("POST", "/login-first", f=make_upload(png)).status_code == 302
        assert not list(tmp_path.glob("kept/*"))
        assert send_form("POST", "/then-redirect", f=make_upload(png)).status_code == 302
    assert Originals(tmp_path / "kept").read(urls.received_files[0][3]) == png


@pytest.mark.parametrize("layers", [[], [PACKAGE_PREFIX + "ProtectUploadsMiddleware"]])
def test_rest_framework_takes_heic_and_names_the_field_in_json(protector, png, layers):
    profile = models.Profile.objects.create(photo=make_upload(png))
    heic = (ROOT / "tests" / "photos" / "turned.heic").read_bytes()
    with add_middleware(*layers):
        for url in (f"/profiles/{profile.pk}", "/serialized"):
            protector.calls.clear()
            response = send_form("PUT", url, "application/json", photo=make_upload(heic, "b.heic"))
            assert response.json()["photo"].endswith(".jpg")
            assert protector.calls[-1].upload.context["request"].method == "PUT"
            response = send_form("PUT", url, "application/json", photo=make_upload(png[:300]))
            assert response.status_code == 400 and "truncated" in response.json()["photo"][0]
        protector.error = Overloaded("busy")
        response = send_form("PUT", "/serialized", "application/json", photo=make_upload(png))
    assert (response.status_code, response["Retry-After"]) == (503, "5")
    assert response.json() == {"detail": "busy"}


@pytest.mark.parametrize(
    "invalid_settings",
    [
        {"ATFS": {"EPSILON": 6}},
        {"ATFS": {"EPSILOM": 0.02}},
        {"ATFS": {"PROTECTOR": "no.such.thing"}},
        {"ATFS": {"ORIGINALS": "nowhere"}},
        {"ATFS": {"PROTECTOR": FakeProtector(), "PRESET": "fast"}},
        {
            "STORAGES": {
                "default": {
                    "BACKEND": PACKAGE_PREFIX + "ProtectedStorage",
                    "OPTIONS": {"storage": "default"},
                }
            }
        },
    ],
)
def test_the_system_check_catches_invalid_settings(invalid_settings):
    assert checks.run_checks(tags=["atfs", "models"]) == []
    with override_settings(**invalid_settings):
        assert [message.id for message in checks.run_checks(tags=["atfs"])] == ["atfs.E001"]
