"""Builds a site from the manual's Django examples, and saves a photo through each model.

It runs in its own process, because Django is configured once. The argument is a directory that
has `photo.jpg`.
"""

import sys
from pathlib import Path

import django
from django.apps import apps
from django.conf import settings
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.db import connection

from atfs_sdk import inspect_file
from tests.manual.markdown import list_examples

SETTING_NAMES = ("INSTALLED_APPS", "MIDDLEWARE", "STORAGES")


def make_file_storage(location):
    backend = "django.core.files.storage.FileSystemStorage"
    return {"BACKEND": backend, "OPTIONS": {"location": location}}


def build_site(directory):
    """Run the examples of settings, start Django, run the others, and return their globals."""
    examples = [e for e in list_examples() if e.is_django]
    options = {
        "BASE_DIR": directory,
        "SECRET_KEY": "key",
        "DATABASES": {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        "INSTALLED_APPS": ["tests.manual", "imagekit"],
        "MIDDLEWARE": [],
        "STORAGES": {
            name: make_file_storage(directory / name) for name in ("private", "staticfiles")
        },
    }
    settings_examples = [e for e in examples if e.code.startswith(SETTING_NAMES)]
    for example in settings_examples:
        options = example.run(**options)
    options["STORAGES"]["s3"] = make_file_storage(directory / "media")
    options["ATFS"]["HOOKS"].append("__main__.OptOut")
    settings.configure(**{name: value for name, value in options.items() if name.isupper()})
    django.setup()
    namespace = {}
    for example in examples:
        if example not in settings_examples:
            namespace |= example.run(__name__="tests.manual.models")
    globals()["OptOut"] = namespace["OptOut"]
    call_command("check", fail_level="WARNING")
    with connection.schema_editor() as editor:
        for model in apps.get_app_config("manual").get_models():
            editor.create_model(model)
    return namespace


def main(directory):
    site = build_site(directory)

    def make_upload():
        return ContentFile((directory / "photo.jpg").read_bytes(), "photo.jpg")

    profile = site["Profile"].objects.create(photo=make_upload())
    assert profile.photo.inspect().sealed and profile.photo.has_original()
    assert inspect_file(profile.photo.sizes["avatar"].open()).format == "WEBP"
    assert not site["Profile"].objects.create(photo=make_upload(), opted_out=True).photo.report

    post = site["Post"].objects.create(upload=make_upload())
    site["protect_post"](post.pk)
    post.refresh_from_db()
    assert post.photo.inspect().sealed

    listing = site["Listing"].objects.create(original=make_upload())
    assert inspect_file(listing.large.read())

    serializer = site["AvatarSerializer"](data={"photo": make_upload()})
    assert serializer.is_valid() and inspect_file(serializer.validated_data["photo"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
