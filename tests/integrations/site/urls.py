from pathlib import Path

from django import forms
from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.core.files.uploadhandler import TemporaryFileUploadHandler
from django.http import HttpResponse, HttpResponseRedirect, JsonResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from rest_framework import parsers, serializers, views, viewsets
from rest_framework.response import Response

from atfs_sdk.integrations.django import ProtectedImageFormField, protection_exempt, rest
from tests.integrations.site.models import Picture, Profile

admin.site.register([Picture, Profile])
received_files = []


def read_as_stored(file):
    """What `FileSystemStorage` would store, which moves a file that has a path."""
    if hasattr(file, "temporary_file_path"):
        return Path(file.temporary_file_path()).read_bytes()
    return b"".join(file.chunks())


def record_files(files):
    received_files[:] = [
        (f.name, f.content_type, f.size, f.read(), read_as_stored(f)) for f in files
    ]
    return {}


def plain(request):
    return JsonResponse(record_files(request.FILES.getlist("f")))


@csrf_exempt
def echo(request):
    headers = {"Seen-Length": request.META.get("CONTENT_LENGTH")}
    status = int(request.GET.get("status", 200))
    return HttpResponse(request.body, request.headers["Content-Type"], status, headers=headers)


@csrf_exempt
def parse(request):
    return JsonResponse(
        record_files(request.parse_file_upload(request.META, request)[1].getlist("f"))
    )


@csrf_exempt
def own_handlers(request):
    request.upload_handlers = [TemporaryFileUploadHandler(request)]
    return plain(request)


def then_redirect(request):
    plain(request)
    return HttpResponseRedirect("/")


def form(request):
    class Form(forms.Form):
        photo, title = ProtectedImageFormField(), forms.CharField()

    bound_form = Form(request.POST, request.FILES)
    return JsonResponse(
        record_files([bound_form.cleaned_data["photo"]]) if bound_form.is_valid() else {}
    )


async def asynchronous(request):
    return plain(request)


class Rest(views.APIView):
    def post(self, request):
        return Response(record_files(request.FILES.getlist("f")))

    put = patch = post


class Raw(views.APIView):
    parser_classes = (parsers.FileUploadParser,)

    def put(self, request):
        return Response(record_files([request.data["file"]]))


class Serialized(views.APIView):
    class Serializer(serializers.Serializer):
        photo = rest.ProtectedImageField()

    def put(self, request):
        serializer = self.Serializer(data=request.data, context={"request": request})
        serializer.is_valid(raise_exception=True)
        return Response({"photo": serializer.validated_data["photo"].name})


class ProfileSerializer(serializers.ModelSerializer):
    class Meta:
        model, fields = Profile, ("id", "photo")


class Profiles(viewsets.ModelViewSet):
    queryset, serializer_class = Profile.objects.all(), ProfileSerializer


def cache_body(get_response):
    def middleware(request):
        len(request.body)
        return get_response(request)

    return middleware


def parse_form(get_response):
    """As the CSRF check does, except under the test client."""

    def middleware(request):
        len(request.POST)
        return get_response(request)

    return middleware


urlpatterns = [
    path("echo", echo),
    path("parse", parse),
    path("own-handlers", own_handlers),
    path("exempt", protection_exempt(plain)),
    path("login-first", login_required(plain)),
    path("then-redirect", then_redirect),
    path("serialized", Serialized.as_view()),
    path("admin/", admin.site.urls),
    path("form", form),
    path("plain", plain),
    path("async", asynchronous),
    path("rest", Rest.as_view()),
    path("raw", Raw.as_view()),
    path("profiles/<pk>", Profiles.as_view({"put": "update", "patch": "partial_update"})),
]
