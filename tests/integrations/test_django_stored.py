"""Files that a site stored with layout 1, which had no token in its names."""

import shutil

import pytest

from tests.integrations.django_site import configure_site, make_upload, models
from tests.support import ROOT, decode_image, encode_image, make_portrait

NAMES = pytest.mark.parametrize("name", ["a.png", "scan.tif", "opted-out.png"])


@pytest.fixture(autouse=True)
def site_directory(tmp_path):
    models.Picture.objects.all()._raw_delete("default")
    shutil.copytree(ROOT / "tests" / "stored" / "django-1", tmp_path, dirs_exist_ok=True)
    with configure_site(tmp_path / "media", ORIGINALS=tmp_path / "originals"):
        yield tmp_path


def count_files(directory):
    return sum(path.is_file() for path in directory.rglob("*"))


@NAMES
def test_a_photo_opens_with_its_sizes_and_original(name):
    photo = models.Picture.objects.create(photo=f"pictures/{name}").photo
    assert {label: size.url for label, size in photo.sizes.items()} == {
        "small": f"/pictures/sizes/small/{name}",
        "square": f"/pictures/sizes/square/{name}.webp",
    }
    sizes = [decode_image(size.open().read()).size for size in photo.sizes.values()]
    assert sizes == [(32, 24), (16, 16)]
    assert decode_image(photo.original().read()).tobytes() == make_portrait(40, 30).tobytes()


@NAMES
def test_a_photo_is_deleted_with_its_sizes_and_original(name, site_directory):
    models.Picture.objects.create(photo=f"pictures/{name}").delete()
    assert count_files(site_directory / "media") == 6
    assert count_files(site_directory / "originals") == 2


@NAMES
def test_replacing_a_photo_deletes_its_files(name, site_directory):
    picture = models.Picture.objects.create(photo=f"pictures/{name}")
    picture.photo = make_upload(encode_image(make_portrait(), "PNG"), "new.png")
    picture.save()
    assert not list(site_directory.rglob(f"{name}*"))
    assert count_files(site_directory / "originals") == 3
