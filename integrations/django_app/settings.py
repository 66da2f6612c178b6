"""The example site's settings."""

import os
import secrets
from pathlib import Path

DATA = Path(os.environ.get("SITE_DATA", "out/site")).resolve()
DATA.mkdir(parents=True, exist_ok=True)

# Photos are sealed with this key, so it must outlive a restart.
if not (DATA / "secret").exists():
    (DATA / "secret").touch(0o600)
    (DATA / "secret").write_text(secrets.token_hex())
SECRET_KEY = (DATA / "secret").read_text()

ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "integrations.django_app.urls"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA / "db.sqlite3"}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
AUTH_USER_MODEL = "gallery.Member"
LOGIN_URL, LOGIN_REDIRECT_URL, LOGOUT_REDIRECT_URL = "login", "home", "home"
MEDIA_ROOT, MEDIA_URL = DATA / "media", "/media/"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "atfs_sdk.integrations.django",
    "integrations.django_app.gallery",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    # The model fields protect the photos. This subclass of RefusalMiddleware shows their errors.
    "integrations.django_app.gallery.errors.ErrorPageMiddleware",
]
CSRF_FAILURE_VIEW = "integrations.django_app.gallery.errors.csrf_failure"
# Without DEBUG, Django only emails its errors.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": ["django.contrib.auth.context_processors.auth"]},
    }
]

ATFS = {
    "MAX_SIDE": 2048,
    "ORIGINALS": DATA / "originals",
    "HOOKS": ["integrations.django_app.gallery.hooks.MembersChoice"],
}
