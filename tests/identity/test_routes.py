"""The preset through an adapter and the service: each serves a verified photo, or nothing."""

import io
import itertools

import pytest
from flask import Flask, request

from atfs_sdk import BadImage, RemoteProtector
from atfs_sdk.integrations.flask import ProtectUploads
from tests.identity.test_preset import measure_similarity
from tests.service.servers import run_service
from tests.support import decode_image, encode_image


@pytest.fixture(scope="module")
def upload(face_image):
    return encode_image(face_image.reduce(3), "JPEG", quality=90)


@pytest.fixture(scope="module")
def weak_protector(protector):
    return protector.replace(epsilon=1 / 255, steps=1, output_format="PNG")


def test_an_adapter_stores_a_verified_photo_or_refuses_it(
    protector, weak_protector, recognizer, upload
):
    def post_upload(protector):
        app = Flask(__name__)
        ProtectUploads(app, protector)
        app.post("/")(lambda: request.files["photo"].read())
        return app.test_client().post("/", data={"photo": (io.BytesIO(upload), "a.jpg")})

    assert (
        measure_similarity(
            recognizer, decode_image(upload), decode_image(post_upload(protector).data)
        )
        < 0.3
    )
    response = post_upload(weak_protector)
    assert 400 <= response.status_code < 500 and "stayed recognizable" in response.text


def test_the_service_reports_the_similarity_or_the_error(
    protector, weak_protector, recognizer, upload
):
    with run_service(protector) as url:
        result = RemoteProtector(url).protect_file(upload)
    expected = measure_similarity(recognizer, decode_image(upload), decode_image(result.data))
    assert result.report.face_count == 1
    assert result.report.identity_similarity == pytest.approx(expected)
    with run_service(weak_protector) as url, pytest.raises(BadImage, match="stayed recognizable"):
        RemoteProtector(url).protect_file(upload)


def test_the_time_for_faces_counts_toward_max_request_seconds(protector, upload, monkeypatch):
    clock = itertools.count(step=30)  # Each face takes 30 s.
    monkeypatch.setattr("atfs_sdk.photos.time_budget.monotonic", clock.__next__)
    app = Flask(__name__)
    ProtectUploads(app, protector.replace(output_format="PNG"))
    app.post("/")(lambda: str(len(request.files)))
    files = [(io.BytesIO(upload), "a.jpg") for _ in range(2)]
    response = app.test_client().post("/", data={"photo": files})
    assert response.status_code == 413 and "max_request_seconds=25" in response.text
    assert next(clock) == 60  # The second face was not started.
