"""A photo in a Django model: its sizes, its original, opting out, and deletion."""

import copy
import pickle
from contextlib import suppress

import numpy as np
import pytest
from django import forms
from django.core.exceptions import ValidationError
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage
from django.db import transaction
from django.template import Context, Template
from django.test import Client
from PIL import Image, ImageOps
from storages.backends.s3 import S3Storage

from atfs_sdk import BadImage, ConfigurationError, RemoteProtector, Size, Skip
from atfs_sdk.integrations.django import (
    ProtectedImageField,
    ProtectedImageFormField,
    ProtectedStorage,
)
from atfs_sdk.testing import FakeProtector
from tests.integrations.django_site import (
    PACKAGE_PREFIX,
    add_middleware,
    configure_site,
    make_upload,
    models,
    strip_token,
)
from tests.service.servers import run_service
from tests.support import (
    ROOT,
    compute_difference,
    decode_image,
    encode_image,
    get_shared_path,
    is_flipped_once,
    make_portrait,
)

LAYERS = pytest.mark.parametrize("layers", [[], [PACKAGE_PREFIX + "ProtectUploadsMiddleware"]])
Picture = models.Picture


class OptOutHook:
    def should_protect(self, upload):
        if upload.name.startswith("banned"):
            raise BadImage("Not allowed here.")
        return (
            Skip("opted out") if getattr(upload.context.get("instance"), "opted_out", 0) else None
        )


@pytest.fixture(autouse=True)
def protector(tmp_path):
    Picture.objects.all()._raw_delete("default")
    protector = FakeProtector(hooks=[OptOutHook()], max_side=60)
    with configure_site(tmp_path / "media", protector, ORIGINALS=tmp_path / "originals"):
        yield protector


@pytest.fixture
def list_files(tmp_path):
    return lambda directory: sorted(
        str(path.relative_to(tmp_path / directory))
        for path in (tmp_path / directory).rglob("*")
        if path.is_file()
    )


def post_to_admin(**fields):
    from django.contrib.auth.models import User

    client = Client()
    client.force_login(
        User.objects.get_or_create(username="a", is_superuser=True, is_staff=True)[0]
    )
    return client.post("/admin/site/picture/add/", fields)


def read_file(file):
    with file.open() as stream:
        return stream.read()


def encode_resized_portrait(*size):
    return encode_image(make_portrait().resize(size, Image.Resampling.LANCZOS), "PNG")


@LAYERS
def test_sizes_are_made_from_the_original_and_protected_once(png, list_files, layers):
    with add_middleware(*layers):
        assert post_to_admin(photo=make_upload(png, "a.png")).status_code == 302
    picture = Picture.objects.get()
    assert list(map(strip_token, list_files("media"))) == [
        "pictures/a.png",
        "pictures/sizes/small/a.png",
        "pictures/sizes/square/a.png.webp",
    ]
    assert (
        is_flipped_once(encode_resized_portrait(60, 45), read_file(picture.photo))
        and picture.width == 60
    )
    assert is_flipped_once(encode_resized_portrait(32, 24), read_file(picture.photo.sizes["small"]))
    assert decode_image(read_file(picture.photo.sizes["square"])).size == (16, 16)
    assert picture.photo.original().read() == png and len(list_files("originals")) == 1
    page = Template("{{ p.photo.sizes.small.url }}").render(Context({"p": picture}))
    assert strip_token(page) == "/pictures/sizes/small/a.png"


@LAYERS
def test_an_opt_out_in_the_admin_is_honored_and_still_cleaned(png, list_files, layers):
    with add_middleware(*layers):
        post_to_admin(photo=make_upload(png + b"secret", "a.png"), opted_out="on")
    photo = Picture.objects.get().photo
    for file, size in [(photo, (60, 45)), (photo.sizes["small"], (32, 24))]:
        data = read_file(file)
        assert (
            not compute_difference(
                decode_image(data), decode_image(encode_resized_portrait(*size))
            ).any()
            and b"secret" not in data
        )
    assert photo.original().read() == png + b"secret" and len(list_files("originals")) == 1


def test_a_hooks_refusal_is_a_validation_error_and_stores_nothing(png, list_files):
    assert "Not allowed here." in post_to_admin(photo=make_upload(png, "banned.png")).text
    assert list_files("media") == list_files("originals") == []


def test_a_model_form_with_errors_leaves_no_original(png, list_files, monkeypatch):
    def clean(self):
        raise ValidationError("Not today.")

    monkeypatch.setattr(Picture, "clean", clean)
    with add_middleware(PACKAGE_PREFIX + "ProtectUploadsMiddleware"):
        assert "Not today." in post_to_admin(photo=make_upload(png, "a.png")).text
    assert list_files("media") == list_files("originals") == []


def test_a_photo_that_is_excessive_cost_is_a_validation_error(tmp_path):
    frames = [Image.new("L", (489, 489), level % 256) for level in range(400)]
    gif = encode_image(frames[0], "GIF", save_all=True, append_images=frames[1:])
    with configure_site(tmp_path), pytest.raises(ValidationError):
        Picture(photo=make_upload(gif)).full_clean()


def test_a_storages_hooks_get_the_instance(protector, png):
    profile = models.Profile.objects.create(attachment=make_upload(png))
    assert protector.calls[0].upload.context["instance"] is profile


def test_a_plain_forms_photo_keeps_its_original_when_a_model_saves_it(protector, png, list_files):
    class Form(forms.Form):
        photo = ProtectedImageFormField()

    form = Form({}, {"photo": make_upload(png)})
    assert form.is_valid() and protector.calls[0].upload.context["form"] is form
    file = form.cleaned_data["photo"]
    assert is_flipped_once(encode_resized_portrait(60, 45), pickle.loads(pickle.dumps(file)).read())
    picture = Picture.objects.create(photo=file)
    assert is_flipped_once(encode_resized_portrait(32, 24), read_file(picture.photo.sizes["small"]))
    assert picture.photo.original().read() == png and len(list_files("originals")) == 1


@pytest.mark.parametrize(
    "delete",
    [
        lambda picture: picture.photo.delete(),
        lambda picture: picture.delete(),
        lambda picture: Picture.objects.filter(pk=picture.pk).only("pk").delete(),
        lambda picture: models.Portrait.objects.get(pk=picture.pk).delete(),
        lambda picture: (setattr(picture, "photo", ""), picture.save()),
    ],
)
def test_deleting_a_photo_deletes_its_files_and_no_others(png, list_files, delete):
    other = Picture.objects.create(photo=make_upload(png))
    before = list_files("media"), list_files("originals")
    delete(Picture.objects.create(photo=make_upload(png)))
    assert (
        list_files("media"),
        list_files("originals"),
    ) == before and other.photo.original().read() == png


def test_a_replaced_photo_is_deleted_only_once_that_is_committed_and_no_row_has_it(png, list_files):
    picture = Picture.objects.create(photo=make_upload(png, "old.png"))
    before = list_files("media")
    with suppress(KeyError), transaction.atomic():
        copy.copy(picture).delete()
        raise KeyError
    Picture.objects.create(photo=picture.photo.name).delete()
    assert list_files("media") == before
    stale = Picture.objects.get()
    picture.photo = make_upload(png, "new.png")
    picture.save()
    stale.save()
    assert stale.photo == Picture.objects.get().photo == picture.photo
    assert len(list_files("media")) == 3 and all("new" in name for name in list_files("media"))
    assert len(list_files("originals")) == 1


def test_the_protected_field_deletes_its_photo_and_a_plain_field_only_its_original(png, list_files):
    profile = models.Profile.objects.create(photo=make_upload(png), attachment=make_upload(png))
    stale = models.Profile.objects.get(pk=profile.pk)
    profile.photo, profile.attachment = make_upload(png + b"new"), make_upload(png + b"new")
    profile.save()
    stale.save()
    profile.refresh_from_db()
    assert profile.photo.original().read() == png + b"new"
    assert profile.attachment.storage.original(profile.attachment.name).read() == png + b"new"
    assert len(list_files("originals")) == 2
    profile.delete()
    assert (len(list_files("media")), list_files("originals")) == (2, [])
    assert not any("photos" in str(name) for name in list_files("media"))


def test_a_failed_save_leaves_nothing(png, list_files, monkeypatch, caplog):
    def save(self, name, content, save=FileSystemStorage._save):
        if "square" in name:
            raise OSError("full")
        return save(self, name, content)

    monkeypatch.setattr(FileSystemStorage, "_save", save)
    with pytest.raises(OSError, match="full"):
        Picture.objects.create(photo=make_upload(png))
    assert list_files("media") == list_files("originals") == [] and "Could not store" in caplog.text


def test_sizes_can_be_made_for_a_photo_that_is_already_stored(png, list_files):
    photo = Picture.objects.create(photo=make_upload(png)).photo
    photo.storage.inner.delete(photo.sizes["small"].name)
    photo.make_sizes()
    assert is_flipped_once(encode_resized_portrait(32, 24), read_file(photo.sizes["small"]))
    assert (len(list_files("media")), len(list_files("originals"))) == (3, 1)


def test_a_task_can_move_a_private_upload_into_the_field(png):
    private, picture = (
        models.Listing.objects.create(original=make_upload(png)),
        Picture.objects.create(),
    )
    source = models.Listing.objects.get(pk=private.pk).original
    picture.photo.save(source.name, source, save=False)
    picture.save(update_fields=["photo"])
    picture.refresh_from_db()
    assert (
        is_flipped_once(encode_resized_portrait(32, 24), read_file(picture.photo.sizes["small"]))
        and picture.width == 60
    )


def test_a_photos_lifecycle_on_s3_with_a_remote_protector(png, aws, monkeypatch):
    def create_s3_storage(location):
        return S3Storage(bucket_name=aws.bucket, endpoint_url=aws.endpoint, location=location)

    monkeypatch.setattr(Picture._meta.get_field("photo"), "storage", create_s3_storage("public"))
    with (
        run_service(FakeProtector()) as url,
        configure_site("unused", RemoteProtector(url), ORIGINALS=create_s3_storage("private")),
    ):
        post_to_admin(photo=make_upload(png, "a.png"))
        picture = Picture.objects.get()
        assert is_flipped_once(
            encode_resized_portrait(32, 24), read_file(picture.photo.sizes["small"])
        )
        assert (
            aws.head(f"public/{picture.photo.sizes['square'].name}")["ContentType"] == "image/webp"
        )
        assert picture.photo.original().read() == png and len(aws.keys()) == 4
        picture.delete()
    assert aws.keys() == []


def test_a_storage_finds_and_deletes_an_original(png, list_files):
    storage = ProtectedStorage()
    name = storage.save("a.png", ContentFile(png))
    assert storage.original(name).read() == png
    storage.delete(name)
    assert list_files("media") == list_files("originals") == []


@pytest.mark.parametrize(
    "options", [{"sizes": [320]}, {"sizes": {"../a": 9}}, {"sizes": {"a": 0}}, {"cleanup": "false"}]
)
def test_an_invalid_declaration_is_refused(options):
    with pytest.raises(ConfigurationError):
        ProtectedImageField(**options)


def test_an_imagekit_thumbnail_is_processed_and_then_protected(tmp_path):
    listing = models.Listing.objects.create(
        original=make_upload(encode_image(make_portrait(80, 80), "PNG"))
    )
    clean = ImageOps.mirror(make_portrait(80, 80).resize((40, 40), Image.Resampling.LANCZOS))
    assert is_flipped_once(
        encode_image(clean, "PNG"), (tmp_path / "media" / listing.square.url[1:]).read_bytes()
    )
    with pytest.raises(ValidationError, match="not an image"):
        models.Listing(original=make_upload(b"text")).full_clean()


@pytest.mark.parametrize(
    "name",
    [
        "tests/photos/turned.heic",
        "heic_iphone8_rotated.heic",
        "jpeg_iphone6_gps.jpg",
        "jpeg_orientation_6.jpg",
        "jpeg_adobe_rgb.jpg",
        "jpeg_cmyk.jpg",
        "png_basn2c16.png",
        "png_photo_alpha.png",
        "avif_alpha_rotated.avif",
    ],
)
def test_an_imagekit_thumbnail_looks_like_the_photo(name, tmp_path):
    data = (ROOT / name if "/" in name else get_shared_path("formats", name)).read_bytes()
    with configure_site(tmp_path) as protector:
        listing = models.Listing(original=make_upload(data))
        listing.full_clean()
        listing.save()
        served = Image.open(tmp_path / listing.large.url[1:])
    expected = decode_image(protector.protect_sizes(data, [Size(120, 120, format="JPEG")])[0].data)
    assert served.size == expected.size and np.mean(compute_difference(served, expected)) < 1
    assert served.info.get("icc_profile") == expected.info.get("icc_profile")
    assert not served.getexif().get_ifd(0x8825)
