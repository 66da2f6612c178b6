"""The adapters and S3 with a `RemoteProtector`, while its service is up and while it is down."""

import io
from types import SimpleNamespace

import flask
import pytest
from fastapi import Depends, FastAPI, Response, UploadFile
from starlette.testclient import TestClient

from atfs_sdk import ProtectionFailed, RemoteProtector, Skip, Upload
from atfs_sdk.integrations import fastapi as fastapi_adapter
from atfs_sdk.integrations import flask as flask_adapter
from atfs_sdk.integrations.gate import Cleaned, Gate
from atfs_sdk.integrations.s3 import S3Handler
from atfs_sdk.testing import FakeProtector
from tests.service.servers import TOKEN, post_photo, run_service
from tests.support import decode_image, find_free_port, is_flipped_once, run_python


@pytest.fixture(scope="module")
def up():
    with run_service(token=TOKEN) as url:
        yield RemoteProtector(url, TOKEN)


@pytest.fixture
def down():
    return RemoteProtector(f"http://127.0.0.1:{find_free_port()}", retries=0)


def post_to_flask(protector, data):
    app = flask.Flask(__name__)
    flask_adapter.ProtectUploads(app, protector)
    app.post("/")(lambda: flask.request.files["photo"].read())
    response = app.test_client().post("/", data={"photo": (io.BytesIO(data), "a")})
    return response.status_code, response.data


def post_to_fastapi(protector, data):
    app = FastAPI(dependencies=[Depends(fastapi_adapter.ProtectUploads(protector))])

    @app.post("/")
    def view(photo: UploadFile):
        return Response(photo.file.read())

    response = TestClient(app).post("/", files={"photo": ("a", data)})
    return response.status_code, response.content


@pytest.mark.parametrize("send", [post_to_flask, post_to_fastapi])
def test_a_web_adapter_protects_once_and_fails_closed(send, up, down, png):
    _, output = send(up, png)
    assert is_flipped_once(png, output) and send(up, output) == (200, output)
    assert send(up, png[:99])[0] == 400 and send(down, png)[0] == 503


def test_djangos_storage_protects_and_its_check_needs_no_service(png, tmp_path):
    (tmp_path / "in.png").write_bytes(png)
    code = """
import pytest
from django.conf import settings
from django.core.files.storage import FileSystemStorage
from atfs_sdk import ProtectionFailed, RemoteProtector
from atfs_sdk.integrations.django import ProtectedStorage, checks

settings.configure(SECRET_KEY="key", ATFS=dict(PROTECTOR=RemoteProtector({down!r}, retries=0)))
assert checks.check_settings() == []
inner = FileSystemStorage({directory!r})
with pytest.raises(ProtectionFailed):
    ProtectedStorage(inner).save("down.png", inner.open("in.png"))
ProtectedStorage(inner, protector=RemoteProtector({up!r})).save("up.png", inner.open("in.png"))
"""
    with run_service() as url:  # Django's settings are global, so this has its own process.
        run_python(
            code.format(
                up=url, down=f"http://127.0.0.1:{find_free_port()}", directory=str(tmp_path)
            )
        )
    assert is_flipped_once(png, next(tmp_path.glob("up_*.png")).read_bytes())
    assert not list(tmp_path.glob("down*"))


def test_s3_writes_nothing_until_the_service_is_back(aws, up, down, png):
    event = aws.put("a.png", png)
    with pytest.raises(ProtectionFailed):
        S3Handler(down, aws.output, aws.s3, delete_originals=True)(event)
    assert aws.keys() == ["a.png"]
    S3Handler(up, aws.output, aws.s3)(event)
    assert is_flipped_once(png, aws.get("out/a.png"))


def test_a_skipped_photo_is_cleaned_in_the_caller_with_the_services_settings(png):
    served = FakeProtector(max_side=32, output_format="JPEG")
    opt_out = SimpleNamespace(should_protect=lambda upload: Skip("opted out"))
    with run_service(served) as url:
        actual = Gate(RemoteProtector(url, hooks=[opt_out])).process_upload(
            io.BytesIO(png), Upload()
        )
    assert isinstance(actual, Cleaned) and not served.calls
    assert (actual.format, decode_image(actual.data).size) == ("JPEG", (32, 24))


def test_a_gate_with_the_services_secret_trusts_only_its_full_epsilon(png):
    with run_service(secret="shared") as url:
        full, weak = post_photo(url, png).content, post_photo(url, png, levels=2).content
    gate = Gate(FakeProtector(), secret="shared")
    assert gate.process_upload(io.BytesIO(full), Upload()).data == full
    assert gate.process_upload(io.BytesIO(weak), Upload()).report.levels == 6
