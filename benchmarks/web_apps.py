"""A small app for each web adapter, for `pipelines.py` to time.

Each builder takes a protector, or None for the same app without the adapter. It returns a function
that sends the app a body and its type.
"""

import django
from django import forms
from django.conf import settings
from django.core.files.storage import InMemoryStorage
from django.db import connection, models
from django.http import HttpResponse
from django.test import RequestFactory
from fastapi import Depends, FastAPI, Request, UploadFile
from fastapi.testclient import TestClient
from flask import Flask, request
from urllib3 import encode_multipart_formdata

from atfs_sdk.integrations import fastapi as atfs_fastapi
from atfs_sdk.integrations import flask as atfs_flask
from atfs_sdk.integrations.django import ProtectedImageField, ProtectUploadsMiddleware

settings.configure(
    SECRET_KEY="key",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
django.setup()


def encode_form(data, name):
    return encode_multipart_formdata({"f": (name, data)})


def build_django_middleware(protector):
    def view(http_request):
        return HttpResponse(
            len(http_request.FILES["f"].read() if http_request.FILES else http_request.body)
        )

    middleware = ProtectUploadsMiddleware(
        lambda http_request: middleware.process_view(http_request, view) or view(http_request)
    )
    middleware.protector = protector

    def send(body, content_type):
        http_request = RequestFactory().generic("POST", "/", body, content_type)
        assert (middleware if protector else view)(http_request).status_code == 200
        http_request.close()

    return send


def build_django_field(protector):
    options = {"storage": InMemoryStorage()} | ({"protector": protector} if protector else {})
    field = (ProtectedImageField if protector else models.ImageField)(**options)
    members = {"f": field, "Meta": type("Meta", (), {"app_label": "timed"}), "__module__": __name__}
    model = type(f"With{type(field).__name__}", (models.Model,), members)
    with connection.schema_editor() as editor:
        editor.create_model(model)

    def send(body, content_type):
        http_request = RequestFactory().generic("POST", "/", body, content_type)
        forms.modelform_factory(model, fields=["f"])({}, http_request.FILES).save()
        http_request.close()

    return send


def build_flask_extension(protector):
    app = Flask(__name__)
    app.post("/")(lambda: str(len(request.files["f"].read() if request.files else request.data)))
    if protector:
        atfs_flask.ProtectUploads(app, protector)

    def send(body, content_type):
        assert app.test_client().post("/", data=body, content_type=content_type).status_code == 200

    return send


def _build_fastapi_sender(app):
    @app.post("/form")
    def upload(f: UploadFile):
        return len(f.file.read())

    @app.post("/json")
    async def json(http_request: Request):
        return await http_request.json()

    client = TestClient(app)

    def send(body, content_type):
        path = "/json" if "json" in content_type else "/form"
        client.post(path, content=body, headers={"Content-Type": content_type}).raise_for_status()

    return send


def build_fastapi_dependency(protector):
    dependencies = [Depends(atfs_fastapi.ProtectUploads(protector))] if protector else []
    return _build_fastapi_sender(FastAPI(dependencies=dependencies))


def build_asgi_middleware(protector):
    app = FastAPI()
    if protector:
        app.add_middleware(atfs_fastapi.ProtectUploadsMiddleware, protector)
    return _build_fastapi_sender(app)


APPS = {
    "Django middleware": build_django_middleware,
    "Django form and field": build_django_field,
    "Flask": build_flask_extension,
    "FastAPI dependency": build_fastapi_dependency,
    "ASGI middleware": build_asgi_middleware,
}
