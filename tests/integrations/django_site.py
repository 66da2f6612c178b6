"""Sets Django up with the site in `site/`, and sends it requests."""

import os
import re
from contextlib import contextmanager
from importlib import import_module

import django
from django.conf import settings
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.test import Client, override_settings
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart

from atfs_sdk.testing import FakeProtector

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.integrations.site.settings"
django.setup()
del os.environ["DJANGO_SETTINGS_MODULE"]
call_command("migrate", run_syncdb=True, verbosity=0)
models, urls = (import_module(f"tests.integrations.site.{name}") for name in ("models", "urls"))

PACKAGE_PREFIX = "atfs_sdk.integrations.django."


@contextmanager
def configure_site(media, protector=None, **options):
    protector = protector or FakeProtector()
    with override_settings(
        ATFS={"PROTECTOR": protector, "ORIGINALS": False, **options}, MEDIA_ROOT=media
    ):
        yield protector


def add_middleware(*names):
    return override_settings(MIDDLEWARE=[*settings.MIDDLEWARE, *names])


def make_upload(data, name="a.txt"):
    return SimpleUploadedFile(name, data, "text/plain")


def strip_token(name):
    """Return a stored name without its random part, which it must have."""
    name, count = re.subn(r"_v2[a-z2-7]{12}(?=\.)", "", name)
    assert count == 1, name
    return name


def send_form(method, url, accept="*/*", **fields):
    body = encode_multipart(BOUNDARY, fields)
    return Client().generic(method, url, body, MULTIPART_CONTENT, headers={"Accept": accept})
