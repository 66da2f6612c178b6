"""`manage.py atfs_protect`: what it does to each kind of stored photo."""

import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import import_module

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage
from django.core.management import CommandError, call_command
from django.db import connection
from PIL import Image
from storages.backends.s3 import S3Storage

from atfs_sdk import Size, Skip, inspect_file
from atfs_sdk.integrations.django import photo_replaced
from atfs_sdk.integrations.django.stored_files import read_file
from atfs_sdk.testing import FakeProtector
from tests.integrations.django_site import (
    PACKAGE_PREFIX,
    configure_site,
    make_upload,
    models,
    strip_token,
)
from tests.support import (
    ROOT,
    compute_difference,
    decode_image,
    encode_image,
    is_flipped_once,
    make_portrait,
)

journal = import_module(
    PACKAGE_PREFIX + "backfill.journal"
)  # It defines a model, so Django must be set up.
Picture, Profile = models.Picture, models.Profile
PHOTO_FIELD = Picture._meta.get_field("photo")


class OptOut:
    def should_protect(self, upload):
        opted_out = getattr(upload.context.get("instance"), "opted_out", False)
        return Skip("opted out") if opted_out else None


@pytest.fixture
def configure(tmp_path):
    return lambda **keywords: configure_site(
        tmp_path / "media",
        FakeProtector(hooks=[OptOut()], **keywords),
        ORIGINALS=tmp_path / "originals",
    )


@pytest.fixture(autouse=True)
def protector(configure):
    for model in (Picture, Profile):
        model.objects.all()._raw_delete("default")
    with connection.cursor() as cursor:
        cursor.execute(f"DROP TABLE IF EXISTS {journal.Entry._meta.db_table}")
    with configure() as protector:
        yield protector


@pytest.fixture
def list_files(tmp_path):
    """List the stored files, named as a dry run names them."""
    return lambda: {
        prefix + str(path.relative_to(tmp_path / directory))
        for directory, prefix in [("media", ""), ("originals", "originals:")]
        for path in (tmp_path / directory).rglob("*")
        if path.is_file()
    }


def add_legacy_row(data, name="pictures/a.png", storage=None, **columns):
    """Store a row as a plain `ImageField` would have."""
    name = (storage or FileSystemStorage()).save(name, ContentFile(data))
    return Picture.objects.create(photo=name, **{"width": 1} | columns)


def run_command(*arguments):
    output = io.StringIO()
    call_command("atfs_protect", *arguments, stdout=output, stderr=output)
    return output.getvalue()


def get_photo(row):
    return type(row).objects.get(pk=row.pk).photo


def test_a_legacy_photo_is_protected_and_gets_its_sizes_and_original(configure, list_files):
    exif = Image.Exif()
    exif.get_ifd(0x8825)[1] = "N"
    data = encode_image(make_portrait(), "JPEG", exif=exif)
    row, events = add_legacy_row(data, "pictures/2019/me.JPG"), []

    def record_event(sender, old_name, new_name, **_):
        events.append((sender, old_name, new_name))

    photo_replaced.connect(record_event)
    with configure(max_side=60):
        assert "Done: 1 protected." in run_command("site.Picture.photo")
    row.refresh_from_db()
    assert (strip_token(row.photo.name), row.width) == ("pictures/2019/me.jpg", 60)
    served = row.photo.open().read()
    assert inspect_file(served).seal == "unchecked" and not decode_image(served).getexif().get_ifd(
        0x8825
    )
    assert decode_image(row.photo.sizes["small"].open().read()).size == (32, 24)
    assert row.photo.original().read() == data and len(list_files()) == 4
    assert events == [(Picture, "pictures/2019/me.JPG", row.photo.name)]
    assert not journal.get_entries("default").exists()


def test_a_second_run_changes_nothing(protector, png, list_files, monkeypatch):
    monkeypatch.setattr("atfs_sdk.integrations.django.backfill.runner._BATCH_SIZE", 3)
    for index in range(8):
        add_legacy_row(png, opted_out=index == 0)
    Picture.objects.create()
    monkeypatch.setattr(
        PACKAGE_PREFIX + "management.commands.atfs_protect._LOG_INTERVAL_SECONDS", 0
    )
    assert run_command().endswith("8 of 8 rows done.\nDone: 7 protected, 1 cleaned.\n")
    files, protector.calls[:] = list_files(), []
    assert "7 unchanged, 1 skipped." in run_command("--outdated")
    assert list_files() == files and len(files) == 32 and not protector.calls


def test_an_opted_out_photo_is_cleaned_and_protected_once_its_owner_opts_in(png):
    row = add_legacy_row(png + b"51.5 N", opted_out=True)
    run_command()
    served = get_photo(row).read()
    assert (
        not compute_difference(decode_image(served), make_portrait()).any()
        and b"51.5 N" not in served
    )
    Picture.objects.update(opted_out=False)
    run_command()
    assert is_flipped_once(png, get_photo(row).read())
    assert get_photo(row).original().read() == png + b"51.5 N"


@pytest.mark.parametrize("arguments", [[], ["--outdated"]])
def test_an_unsigned_record_or_a_name_with_a_token_exempts_nothing(protector, png, arguments):
    record = protector.protect(png)
    assert inspect_file(record).fingerprint == protector.warm_up().fingerprint
    row = add_legacy_row(record, "pictures/a_v2aaaaaaaaaaaa.png")
    assert "1 protected" in run_command(*arguments)
    assert is_flipped_once(record, get_photo(row).read())


def test_outdated_photos_are_redone_from_their_originals(configure, png, list_files):
    row, opted_out = (Picture.objects.create(photo=make_upload(png)) for _ in range(2))
    Picture.objects.filter(pk=opted_out.pk).update(opted_out=True)
    with configure_site(FileSystemStorage().location):
        lost = Picture.objects.create(photo=make_upload(png))
    with configure(max_side=32) as protector:
        assert "3 unchanged" in run_command()
        output = run_command("--outdated")
        assert "1 redone, 1 skipped, 1 no original." in output
        assert f"no original: site.Picture.photo pk={lost.pk} " in output
        assert "1 unchanged" in run_command("--outdated")
    served = get_photo(row).read()
    assert is_flipped_once(
        encode_image(make_portrait().resize((32, 24), Image.LANCZOS), "PNG"), served
    )
    assert inspect_file(served).fingerprint == protector.warm_up().fingerprint
    assert get_photo(row).original().read() == png and len(list_files()) == 11
    assert (get_photo(lost), get_photo(opted_out)) == (lost.photo, opted_out.photo)


@pytest.mark.parametrize("stronger", [{"levels": 8}, {"steps": 40}])
def test_a_stronger_photo_is_redone_only_on_request(protector, stronger, png, monkeypatch):
    setup = replace(protector.warm_up(), fingerprint="other", **stronger)
    with monkeypatch.context() as patch:
        patch.setattr(protector, "warm_up", lambda: setup)
        row = Picture.objects.create(photo=make_upload(png))
    assert "1 stronger." in run_command("--outdated") and get_photo(row) == row.photo
    assert "1 redone." in run_command("--outdated", "--allow-downgrade")


def test_photos_in_layout_1_are_redone_from_their_originals(tmp_path, list_files):
    shutil.copytree(ROOT / "tests" / "stored" / "django-1", tmp_path, dirs_exist_ok=True)
    for name in ("a.png", "scan.tif", "opted-out.png"):
        Picture.objects.create(photo=f"pictures/{name}", opted_out="opted" in name)
    assert "2 unchanged, 1 skipped." in run_command()
    assert "2 redone, 1 skipped." in run_command("--outdated")
    photo = Picture.objects.get(photo__contains="scan").photo
    assert is_flipped_once(photo.original().read(), photo.read())
    assert (
        decode_image(photo.sizes["small"].open().read()).format == "WEBP"
        and len(list_files()) == 12
    )


def test_a_new_size_is_added_without_changing_any_url(png, monkeypatch, list_files):
    row = Picture.objects.create(photo=make_upload(png))
    before = list_files()
    monkeypatch.setitem(PHOTO_FIELD.sizes, "full", Size(64, 64))
    assert "1 sizes made" in run_command()
    size = get_photo(row).sizes["full"]
    assert list_files() == before | {size.name} and is_flipped_once(png, size.open().read())


def test_a_dry_run_lists_exactly_what_a_run_writes_and_deletes(configure, png, list_files):
    Picture.objects.create(photo=make_upload(png))
    add_legacy_row(png, opted_out=True)
    add_legacy_row(encode_image(make_portrait(), "GIF"), "pictures/b.gif")
    add_legacy_row((ROOT / "tests" / "photos" / "turned.heic").read_bytes(), "c.heic")
    shared_name = add_legacy_row(png).photo.name
    Picture.objects.create(photo=shared_name)
    Profile.objects.create(photo=shared_name)
    with configure(max_side=60) as protector:
        FileSystemStorage().delete(
            Picture.objects.create(photo=make_upload(png)).photo.sizes["small"].name
        )
        before, rows, protector.calls[:] = list_files(), list(Picture.objects.values()), []
        listing = run_command("--outdated", "--dry-run")
        assert (list_files(), list(Picture.objects.values())) == (before, rows)
        assert not protector.calls and not journal.has_table("default")
        output = run_command("--outdated")
    assert listing.splitlines()[-1].replace("Dry run", "Done") == output.splitlines()[-1]
    writes, deletes = (re.findall(f"  {verb} '(.*)'", listing) for verb in ("write", "delete"))
    assert sorted(deletes) == sorted(before - list_files()) and len(deletes) == 8

    def hide_hash(names):
        return sorted(re.sub("^originals:.*", "originals:", name) for name in names)

    assert hide_hash(writes) == hide_hash(list_files() - before)


def test_a_file_stays_while_an_unselected_field_refers_to_it(png):
    name = add_legacy_row(png).photo.name
    profile = Profile.objects.create(photo=name)
    assert "stays while site.Profile.photo refers to it" in run_command("site.picture")
    assert get_photo(profile).read() == png
    run_command("site.Profile")
    assert not FileSystemStorage().exists(name)


@pytest.mark.parametrize("arguments", [[], ["--dry-run"]])
def test_a_bad_row_is_reported_and_the_run_continues(png, arguments):
    bad_rows = [add_legacy_row(png[:300]), add_legacy_row(b"text")]
    Picture.objects.update(width=None)
    missing = Picture.objects.create(photo="gone.png", width=1)
    Picture.objects.filter(pk=missing.pk).update(width=None)
    add_legacy_row(png)
    output = io.StringIO()
    with pytest.raises(CommandError, match="3 failed"):
        call_command("atfs_protect", *arguments, stdout=output, stderr=output)
    assert "1 protected, 3 failed." in output.getvalue() and "truncated" in output.getvalue()
    assert all(FileSystemStorage().exists(row.photo.name) for row in bad_rows)


def test_a_failed_write_leaves_the_row_and_its_file(png, tmp_path, list_files):
    row = add_legacy_row(png)
    (tmp_path / "originals").touch()
    with pytest.raises(CommandError, match="1 failed"):
        run_command()
    assert get_photo(row) == row.photo and list_files() == {"pictures/a.png"}


def test_a_file_field_on_a_protected_storage_is_covered(png):
    names = [
        FileSystemStorage().save(*f) for f in [("a", ContentFile(png)), ("b", make_upload(b"x"))]
    ]
    for name in names:
        Profile.objects.create(attachment=name)
    assert "1 protected, 1 skipped." in run_command("site.Profile.attachment")
    photo, other = (row.attachment for row in Profile.objects.order_by("pk"))
    assert is_flipped_once(png, photo.read()) and photo.storage.original(photo.name).read() == png
    assert other.name == "b"


def test_backfill_and_reprotection_on_s3(png, aws, monkeypatch):
    public, private = (
        S3Storage(bucket_name=aws.bucket, endpoint_url=aws.endpoint, location=location)
        for location in ("public", "private")
    )
    monkeypatch.setattr(PHOTO_FIELD, "storage", public)
    row = add_legacy_row(png, storage=public)
    for protector, expected in [
        (FakeProtector(), "protected"),
        (FakeProtector(quality=95), "redone"),
    ]:
        with configure_site("unused", protector, ORIGINALS=private):
            assert f"1 {expected}" in run_command("site.Picture", "--outdated")
            photo = get_photo(row)
            assert is_flipped_once(png, read_file(public, photo.name))
            assert photo.original().read() == png and len(aws.keys()) == 4
    assert aws.head(f"public/{photo.name}")["ContentType"] == "image/png"


def test_discarding_the_only_original_needs_confirmation(png, tmp_path):
    row = add_legacy_row(png)
    with configure_site(tmp_path / "media"):
        with pytest.raises(CommandError, match="--discard-originals"):
            run_command()
        assert get_photo(row).read() == png
        assert "1 protected" in run_command("--discard-originals")


@pytest.mark.parametrize("argument", ["site.Pic", "site.Picture.width", "auth", "--workers=0"])
def test_an_invalid_argument_is_refused(argument):
    with pytest.raises(CommandError, match=r"choices are: site\.Profile\.photo|at least 1"):
        run_command(argument)


@pytest.mark.parametrize("mode", ["kill", "replace"])
def test_an_interruption_at_any_step_loses_nothing_and_leaves_nothing(mode, tmp_path):
    command = [sys.executable, "-m", "tests.integrations.interrupt_backfill", mode, tmp_path]
    process = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=240)
    assert process.returncode == 0, process.stderr
    assert [int(step_count) > 15 for step_count in process.stdout.split()] == [True, True]
