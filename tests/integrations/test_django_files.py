"""Stored names, size formats, and the ownership of a photo's files."""

import posixpath
from dataclasses import replace

import pytest
from django import forms
from django.core import checks
from django.core.exceptions import ValidationError
from django.core.files.base import ContentFile, File
from django.core.files.storage import FileSystemStorage
from django.db import models as db_models
from django.db.models.signals import post_save, pre_save
from django.test import override_settings
from django.test.utils import isolate_apps
from PIL import Image
from storages.backends.s3 import S3Storage

from atfs_sdk import ConfigurationError, Size
from atfs_sdk.integrations.django import ProtectedImageField, ProtectedStorage
from atfs_sdk.integrations.django.stored_files import read_file
from tests.integrations.django_site import (
    PACKAGE_PREFIX,
    add_middleware,
    configure_site,
    make_upload,
    models,
    send_form,
    strip_token,
)
from tests.support import decode_image, encode_image, is_flipped_once, make_portrait

Picture, Profile = models.Picture, models.Profile
PHOTO_FIELD = Picture._meta.get_field("photo")


@pytest.fixture(autouse=True)
def protector(tmp_path):
    for model in (Picture, Profile):
        model.objects.all()._raw_delete("default")
    with configure_site(tmp_path / "media", ORIGINALS=tmp_path / "originals") as protector:
        yield protector


@pytest.fixture
def count_files(tmp_path):
    """Count the served files and the originals."""
    return lambda: tuple(
        sum(path.is_file() for path in (tmp_path / name).rglob("*"))
        for name in ("media", "originals")
    )


def decode_size(photo, label):
    return decode_image(read_file(photo.sizes[label].storage, photo.sizes[label].name))


def make_animation(format):
    frames = [make_portrait(), make_portrait().transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    return encode_image(frames[0], format, save_all=True, append_images=frames[1:])


@pytest.mark.parametrize("backend", ["s3", "directory"])
def test_equal_names_do_not_collide_on_a_storage_that_overwrites(
    backend, png, request, monkeypatch, count_files
):
    storage = FileSystemStorage(allow_overwrite=True)
    if backend == "s3":
        aws = request.getfixturevalue("aws")
        storage = S3Storage(bucket_name=aws.bucket, endpoint_url=aws.endpoint)
    monkeypatch.setattr(PHOTO_FIELD, "storage", storage)
    monkeypatch.setattr(PHOTO_FIELD, "upload_to", lambda instance, name: "image.png")
    first, second = (Picture.objects.create(photo=make_upload(png + end)) for end in (b"1", b"2"))
    second.photo.save("image.png", ContentFile(png + b"3"))
    assert [row.photo.original().read()[-1:] for row in (first, second)] == [b"1", b"3"]
    assert count_files()[1] == 2
    wrapper = ProtectedStorage(storage)
    names = [wrapper.save("image.png", ContentFile(png + end)) for end in (b"4", b"5")]
    assert [wrapper.original(name).read()[-1:] for name in names] == [b"4", b"5"]


def test_a_url_is_never_reused(png):
    storage, urls, name = ProtectedStorage(), [], "a.png"
    for _ in range(3):  # Each upload has the previous stored name, as a downloaded copy would.
        picture = Picture.objects.create(photo=make_upload(png, name))
        name = posixpath.basename(picture.photo.name)
        urls += [picture.photo.url, *(size.url for size in picture.photo.sizes.values())]
        picture.delete()
        urls.append(storage.save(name, ContentFile(png)))
        storage.delete(urls[-1])
    assert len(set(urls)) == 12 and strip_token(name) == "a.png"


def test_a_storage_can_keep_names_without_orphaning_an_original(png, count_files):
    storage = ProtectedStorage(FileSystemStorage(allow_overwrite=True), unique_names=False)
    assert [storage.save("a.png", ContentFile(png + end)) for end in (b"1", b"2")] == ["a.png"] * 2
    assert storage.original("a.png").read() == png + b"2" and count_files() == (1, 1)


def test_imagekit_finds_its_thumbnail_in_a_protected_storage(png):
    from imagekit import ImageSpec  # It reads the settings on import.
    from imagekit.cachefiles import ImageCacheFile

    spec = ImageSpec(
        source=models.Listing.objects.create(original=make_upload(png, "a.png")).original
    )
    thumbnail = ImageCacheFile(spec, storage=ProtectedStorage())
    thumbnail.generate(force=True)
    assert is_flipped_once(png, read_file(thumbnail.storage, thumbnail.name))


def test_an_imagekit_thumbnail_of_a_protected_source_is_made_from_the_original(png, tmp_path):
    source = Profile.objects.create(photo=make_upload(png)).photo
    spec = type("Spec", (models.Large,), {"format": "PNG"})(source=source)
    assert is_flipped_once(png, spec.generate().read())


@pytest.mark.parametrize(
    "name",
    ["x" * 249 + ".txt", "x" * 1300, "照" * 90 + ".png", "😀.png", "😀", "...png", "a." * 120],
)
@pytest.mark.parametrize("max_length", [100, 1000])
def test_any_upload_name_gets_a_usable_stored_name(name, max_length, png, monkeypatch):
    monkeypatch.setattr(PHOTO_FIELD, "max_length", max_length)
    form = forms.modelform_factory(Picture, fields=["photo"])({}, {"photo": make_upload(png, name)})
    photo = form.save().photo
    assert len(photo.name) <= max_length and decode_size(photo, "square").format == "WEBP"
    for stored_name in (photo.name, ProtectedStorage().save(name, ContentFile(png))):
        file_name = posixpath.basename(strip_token(stored_name))
        assert file_name.endswith(".png") and not file_name.startswith(".")


def test_rest_framework_accepts_a_long_name(png):
    profile = Profile.objects.create(photo=make_upload(png))
    response = send_form(
        "PUT", f"/profiles/{profile.pk}", photo=make_upload(png, "x" * 200 + ".png")
    )
    assert response.status_code == 200


def test_a_directory_that_is_too_long_for_the_token_is_an_error(png, monkeypatch, count_files):
    monkeypatch.setattr(PHOTO_FIELD, "upload_to", "d" * 90)
    with pytest.raises(ConfigurationError, match="max_length=100"):
        Picture.objects.create(photo=make_upload(png))
    assert count_files() == (0, 0)


def assign_and_save(row, file):
    row.photo = file
    row.save()


@pytest.mark.parametrize(
    "save_again",
    [
        lambda row: row.photo.save("renamed.png", row.photo.file),
        lambda row: row.photo.save("renamed.png", row.photo),
        lambda row: row.photo.save("renamed.png", ContentFile(row.photo.read())),
        lambda row: row.photo.save("renamed.png", FileSystemStorage().open(row.photo.name)),
        lambda row: assign_and_save(row, File(row.photo.file, "renamed.png")),
        lambda row: assign_and_save(row, make_upload(row.photo.read(), "renamed.png")),
        lambda row: (Picture().photo.save("renamed.png", row.photo.file), row.delete()),
        lambda row: (Picture().photo.save("renamed.png", row.photo), row.delete()),
    ],
)
def test_the_original_follows_a_photo_that_is_saved_again(save_again, png, count_files):
    Picture.objects.create(photo=make_upload(png))
    save_again(Picture.objects.get())
    photo = Picture.objects.get().photo
    assert strip_token(photo.name) == "pictures/renamed.png"
    assert photo.original().read() == png and count_files() == (3, 1)
    small = encode_image(make_portrait().resize((32, 24), Image.Resampling.LANCZOS), "PNG")
    assert is_flipped_once(png, photo.read()) and is_flipped_once(
        small, photo.sizes["small"].open().read()
    )


def test_the_original_follows_a_photo_that_is_moved_within_a_storage(png, count_files):
    storage = ProtectedStorage()
    old_name = storage.save("a.png", ContentFile(png))
    new_name = storage.save("b.png", storage.open(old_name))
    storage.delete(old_name)
    assert storage.original(new_name).read() == png and count_files() == (1, 1)


def test_uploading_another_rows_photo_does_not_give_access_to_its_original(png):
    served = Picture.objects.create(photo=make_upload(png)).photo.read()
    other = Picture.objects.create(photo=make_upload(png + b"other"))
    for file in (make_upload(served), ContentFile(served, "a.png")):
        assign_and_save(other, file)
        assert other.photo.original() is None


def test_files_stay_while_another_model_refers_to_them(png, count_files):
    picture = Picture.objects.create(photo=make_upload(png))
    profile = Profile.objects.create(photo=picture.photo)
    picture.delete()
    assert profile.photo.original().read() == png and count_files() == (3, 1)


def test_sizes_whose_label_was_removed_are_deleted_too(png, monkeypatch, count_files):
    picture = Picture.objects.create(photo=make_upload(png))
    monkeypatch.setattr(PHOTO_FIELD, "sizes", {"other": Size(9, 9)})
    picture.delete()
    assert count_files() == (0, 0)


def test_a_size_that_cannot_be_written_leaves_the_previous_photo(
    png, tmp_path, monkeypatch, count_files
):
    picture = Picture.objects.create(photo=make_upload(png))
    name = picture.photo.name
    (tmp_path / "media/pictures/sizes/blocked").touch()
    monkeypatch.setitem(PHOTO_FIELD.sizes, "blocked", Size(9, 9))
    with pytest.raises(OSError):
        picture.photo.save("new.png", ContentFile(png))
    picture.save()
    assert Picture.objects.get().photo.name == name and count_files() == (4, 1)


def test_saving_an_instance_does_not_revert_a_concurrent_replacement(png, count_files):
    stale = Picture.objects.create(photo=make_upload(png, "old.png"))

    def replace_photo(**_):  # runs between our handler's query and the update
        pre_save.disconnect(replace_photo, Picture)
        Picture.objects.get().photo.save("new.png", ContentFile(png))

    pre_save.connect(replace_photo, Picture)
    stale.save()
    assert "new" in Picture.objects.get().photo.name and count_files() == (3, 1)


def test_a_signal_handler_can_assign_a_photo(png, count_files):
    picture = Picture.objects.create(photo=make_upload(png, "old.png"))

    def assign_photo(instance, **_):
        pre_save.disconnect(assign_photo, Picture)
        instance.photo = make_upload(png, "new.png")

    pre_save.connect(assign_photo, Picture)
    picture.save()
    assert "new" in Picture.objects.get().photo.name and count_files() == (3, 1)


def test_a_row_can_be_copied_and_returned_an_earlier_name(png, monkeypatch):
    monkeypatch.setattr(Profile._meta.get_field("photo"), "cleanup", False)
    profile = Profile.objects.create(photo=make_upload(png))
    first_name = profile.photo.name
    profile.photo.save("b.png", ContentFile(png))
    profile.refresh_from_db()
    assign_and_save(profile, first_name)
    profile.pk = None
    profile.save()
    assert [row.photo.name for row in Profile.objects.all()] == [first_name] * 2


@pytest.mark.parametrize("layers", [[], [PACKAGE_PREFIX + "ProtectUploadsMiddleware"]])
@pytest.mark.parametrize("source", ["TIFF", "BMP", "pages"])
def test_sizes_are_in_a_web_format(source, layers, monkeypatch):
    data = make_animation("TIFF") if source == "pages" else encode_image(make_portrait(), source)
    monkeypatch.setattr(Profile._meta.get_field("photo"), "sizes", {"small": Size(32, 32)})
    profile = Profile.objects.create(photo=make_upload(data))
    with add_middleware(*layers):
        assert (
            send_form("PUT", f"/profiles/{profile.pk}", photo=make_upload(data)).status_code == 200
        )
    profile.refresh_from_db()
    for _ in range(2):
        size = decode_size(profile.photo, "small")
        assert (size.format, size.size) == ("WEBP", (32, 24))
        assert profile.photo.sizes["small"].name.endswith(".webp")
        profile.photo.make_sizes()


def test_a_jpeg_size_of_an_animation_shows_its_first_frame(monkeypatch):
    monkeypatch.setitem(PHOTO_FIELD.sizes, "still", Size(32, 32, format="JPEG"))
    picture = Picture(photo=make_upload(make_animation("GIF")))
    picture.full_clean()
    picture.save()
    assert (
        decode_image(picture.photo.read()).n_frames
        == decode_size(picture.photo, "small").n_frames
        == 2
    )
    assert decode_size(picture.photo, "still").format == "JPEG"
    assert "only the first frame" in picture.photo.sizes["still"].report.notes[-1]


def test_the_instance_that_saved_a_photo_has_its_reports(png):
    photo = Picture.objects.create(photo=make_upload(png)).photo
    assert (photo.report.preset, photo.report.largest_change) == ("fake", 4)
    assert photo.sizes["square"].report.psnr != photo.report.psnr
    assert Picture.objects.get().photo.report is None


def test_a_stored_photo_can_be_inspected(protector, png):
    Picture.objects.create(photo=make_upload(png))
    photo = Picture.objects.get().photo
    assert photo.inspect().sealed and photo.has_original()
    assert photo.inspect().fingerprint == protector.warm_up().fingerprint
    legacy = Picture(photo=FileSystemStorage().save("legacy.png", ContentFile(png))).photo
    for photo in (legacy, Picture().photo):
        assert photo.inspect() is None and not photo.has_original()


def test_the_report_of_the_middleware_reaches_the_field(png):
    profile, reports = Profile.objects.create(photo=make_upload(png)), []

    def record_report(instance, **_):
        reports.append(instance.photo.report)

    post_save.connect(record_report, Profile)
    with add_middleware(PACKAGE_PREFIX + "ProtectUploadsMiddleware"):
        send_form("PUT", f"/profiles/{profile.pk}", photo=make_upload(png))
    post_save.disconnect(record_report, Profile)
    assert [report.preset for report in reports] == ["fake"]


def test_only_a_request_is_limited_to_a_web_servers_timeout(protector, png, monkeypatch):
    survey = protector.survey
    monkeypatch.setattr(protector, "survey", lambda *args: replace(survey(*args), seconds=43))
    with pytest.raises(ValidationError, match="max_request_seconds"):
        Picture(photo=make_upload(png)).full_clean()
    with add_middleware(PACKAGE_PREFIX + "ProtectUploadsMiddleware"):
        assert send_form("POST", "/plain", f=make_upload(png)).status_code == 413
    models.Listing(original=make_upload(png)).full_clean()
    assert is_flipped_once(png, Picture.objects.create(photo=make_upload(png)).photo.read())


def test_a_photo_that_replaces_another_during_protection_is_cleaned_up(protector, png, count_files):
    picture, names = Picture.objects.create(photo=make_upload(png)), ["other.png"]

    class ConcurrentUpload:
        def should_protect(self, _):
            if names:
                Picture.objects.get().photo.save(names.pop(), ContentFile(png))

    protector.hooks = protector.hooks.with_hook(ConcurrentUpload())
    assign_and_save(picture, make_upload(png, "last.png"))
    assert "last" in Picture.objects.get().photo.name and count_files() == (3, 1)


def test_a_field_with_originals_false_keeps_none_behind_the_middleware(
    png, monkeypatch, count_files
):
    monkeypatch.setitem(Profile._meta.get_field("photo").protection, "originals", False)
    profile = Profile.objects.create(photo=make_upload(png))
    with add_middleware(PACKAGE_PREFIX + "ProtectUploadsMiddleware"):
        assert (
            send_form("PUT", f"/profiles/{profile.pk}", photo=make_upload(png)).status_code == 200
        )
    assert count_files() == (1, 0)


def get_check_ids():
    return [message.id for message in checks.run_checks(tags=["atfs", "models"])]


def test_the_site_must_choose_whether_to_keep_originals(protector, tmp_path):
    assert get_check_ids() == []
    with override_settings(ATFS={"PROTECTOR": protector}):
        assert get_check_ids() == ["atfs.E003"] * 3  # two of our fields, and one FileField
        for originals in (False, "private"):
            field = ProtectedImageField(originals=originals, name="photo")
            field.model = Profile
            assert field.check() == []
        default = {"BACKEND": PACKAGE_PREFIX + "ProtectedStorage"}
        for options, expected in [({}, 1), ({"originals": False}, 0)]:
            with override_settings(STORAGES={"default": default | {"OPTIONS": options}}):
                messages = checks.run_checks(tags=["atfs"])
            assert [m.obj for m in messages].count("STORAGES['default']") == expected


def test_originals_inside_the_served_directory_are_refused(tmp_path):
    with configure_site(tmp_path, ORIGINALS=tmp_path / "private"):
        assert get_check_ids() == ["atfs.E002"] * 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["atfs.E004"]),
        ({"originals": False, "sizes": {"small": 9}}, ["atfs.E004"]),
        ({"originals": False}, ["atfs.E004"]),
        ({"cleanup": False}, []),
    ],
)
@isolate_apps("tests.integrations.site")
def test_a_database_cascade_is_refused_where_files_would_stay(options, expected):
    class Post(db_models.Model):
        parent = db_models.ForeignKey("self", db_models.DB_CASCADE)
        photo = ProtectedImageField(**options)

        class Meta:
            app_label = "site"

    assert [message.id for message in Post._meta.get_field("photo").check()] == expected
