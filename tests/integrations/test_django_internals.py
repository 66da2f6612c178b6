"""Assumptions about Django's private state. A failure here means that Django has changed it."""

import ast
import io

import pytest
from django.core.files.base import ContentFile
from django.db.models.fields.files import ImageFieldFile
from django.http import StreamingHttpResponse
from django.test import RequestFactory, override_settings

from atfs_sdk.integrations.django import internals
from tests.integrations.django_site import configure_site, models
from tests.support import ROOT

HINT = "Django has changed {}. Update atfs_sdk/integrations/django/internals.py."


def test_a_consumed_body_is_distinguished_from_a_cached_one():
    unread, parsed, cached = (RequestFactory().post("/", {"a": "b"}) for _ in range(3))
    assert parsed.POST["a"] == "b" and cached.body and cached.POST["a"] == "b"
    actual = [internals.is_form_parsed_from_stream(r) for r in (unread, parsed, cached)]
    assert actual == [False, True, False], HINT.format("HttpRequest._read_started or _body")
    bodies = [internals.get_body_stream(request).read() for request in (unread, cached)]
    assert bodies == [cached.body] * 2, HINT.format("HttpRequest._stream or _body")


def test_a_parsed_body_can_be_replaced():
    request = RequestFactory().post("/", {"a": "old", "file": ContentFile(b"x", "x")})
    assert request.body and request.FILES and request.headers
    internals.set_body_stream(request, io.BytesIO(b"a=new"))
    request.META |= {"CONTENT_TYPE": "application/x-www-form-urlencoded", "CONTENT_LENGTH": "5"}
    internals.clear_parsed_body(request)
    actual = (request.POST.dict(), len(request.FILES), request.headers["Content-Length"])
    assert actual == ({"a": "new"}, 0, "5"), HINT.format("what HttpRequest caches of its body")


@override_settings(DATA_UPLOAD_MAX_MEMORY_SIZE=1)
def test_a_cached_body_is_exempt_from_the_memory_limit():
    request = RequestFactory().put("/", b"old")
    internals.cache_body(request, b"new")
    assert request.body == b"new", HINT.format("HttpRequest._body")


def test_a_callback_runs_when_a_streaming_response_closes():
    response, calls = StreamingHttpResponse([]), []
    internals.call_on_close(response, lambda: calls.append("closed"))
    response.close()
    assert calls == ["closed"], HINT.format("HttpResponse._resource_closers")


def test_a_field_file_is_committed_as_django_commits_it(png, tmp_path):
    with configure_site(tmp_path):
        file = models.Profile(photo=ContentFile(png, "a.png")).photo
        assert not internals.is_committed(file), HINT.format("FieldFile._committed")
        assert vars(file).get("_dimensions_cache") == (64, 48), HINT.format("ImageFile's cache")
        file.mark_committed("b.png", ContentFile(png))
        stored = file.instance.photo
    assert internals.is_committed(stored) and stored.name == "b.png", HINT.format("FileDescriptor")
    assert hasattr(ImageFieldFile, "_get_image_dimensions"), HINT.format("ImageFile's dimensions")


@pytest.mark.parametrize(
    "path",
    [p for p in ROOT.glob("atfs_sdk/integrations/django/**/*.py") if p.name != "internals.py"],
    ids=lambda path: path.name,
)
def test_no_other_module_uses_private_attributes(path):
    documented = {"_meta", "_state", "_base_manager"}
    private = {
        node.attr
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and getattr(node.value, "id", None) != "self"
    }
    assert private <= documented
