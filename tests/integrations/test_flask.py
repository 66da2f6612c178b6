import io
from contextlib import suppress

import pytest
from flask import Flask, abort, request
from urllib3 import encode_multipart_formdata

from atfs_sdk import ConfigurationError, Overloaded, ProtectionFailed, Skip
from atfs_sdk.integrations.flask import (
    ProtectUploads,
    get_report,
    protect_uploads,
    protection_exempt,
)
from atfs_sdk.testing import FakeProtector
from tests.support import encode_image, is_flipped_once, make_portrait


def make_site(fake, decorate=lambda view: view, extension=True, secret="key"):
    app, received = Flask(__name__), []
    app.secret_key = secret
    if extension:
        ProtectUploads(app, fake)

    @app.route("/", methods=["POST", "PUT", "PATCH", "DELETE"])
    @decorate
    def view():
        files = request.files.getlist("f")
        received[:] = [(f.filename, f.mimetype, f.content_length, f.read()) for f in files]
        return "ok"

    def send(*files, method="POST"):
        parts = [(io.BytesIO(data), name, "text/plain") for name, data in files]
        return app.test_client().open("/", method=method, data={"f": parts})

    return send, received


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_every_photo_is_replaced_and_other_files_are_not(method, png):
    fake, large = FakeProtector(), encode_image(make_portrait(600, 600), "BMP")
    send, received = make_site(fake)
    assert (
        send(("a.txt", png), ("", large), ("notes.txt", b"text"), method=method).status_code == 200
    )
    assert [item[:2] for item in received] == [
        ("a.txt.png", "image/png"),
        ("upload.bmp", "image/bmp"),
        ("notes.txt", "text/plain"),
    ]
    assert (
        is_flipped_once(png, received[0][3])
        and is_flipped_once(large, received[1][3])
        and received[2][3] == b"text"
    )
    assert received[0][2] == len(received[0][3])
    assert (fake.calls[0].upload.source, fake.calls[0].upload.context["field"]) == ("flask", "f")


def test_two_layers_and_a_second_upload_protect_once(png):
    fake = FakeProtector()
    send, received = make_site(fake, protect_uploads(protector=fake))
    send(("a.png", png))
    for secret, calls in [("key", 1), ("another", 2)]:
        make_site(fake, secret=secret)[0](("a.png", received[0][3]))
        assert len(fake.calls) == calls


def test_the_decorator_runs_after_a_login_check(png):
    fake = FakeProtector()

    def require_login(view):
        protected = protect_uploads(view, protector=fake)
        return lambda: abort(401) if request.method == "PUT" else protected()

    send, received = make_site(fake, require_login, extension=False, secret=None)
    assert send(("a", png), method="PUT").status_code == 401 and not fake.calls
    assert send(("a", png)).status_code == 200 and is_flipped_once(png, received[0][3])


@pytest.mark.parametrize(
    ("fake", "status", "text"),
    [
        (FakeProtector(), 400, "truncated"),
        (FakeProtector(max_pixels=9), 413, "over the limit"),
        (FakeProtector(error=Overloaded("busy")), 503, "busy"),
        (FakeProtector(error=ProtectionFailed("private")), 503, "Try again"),
        (FakeProtector(error=ConfigurationError("private")), 500, "not set up"),
    ],
)
def test_a_refusal_has_its_status_and_never_reaches_the_view(png, fake, status, text):
    send, received = make_site(fake)
    response = send(("a.png", png[:300]))
    assert (response.status_code, received) == (status, [])
    assert text in response.text and "private" not in response.text
    assert ("Retry-After" in response.headers) == (status == 503)


def test_a_signed_webhook_can_read_its_body():
    app = Flask(__name__)
    ProtectUploads(app, FakeProtector())
    app.post("/")(lambda: request.get_data() + request.form["a"].encode())
    assert app.test_client().post("/", data={"a": "b c"}).data == b"a=b+cb c"


@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize(("of_app", "of_view", "status"), [(99, 2500, 200), (None, 99, 413)])
def test_a_views_own_limit_applies_to_the_body_as_sent(jpeg, is_raw, of_app, of_view, status):
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = of_app
    ProtectUploads(app, FakeProtector(output_format="BMP"))

    @app.post("/")
    def view():
        request.max_content_length = of_view
        return request.get_data() if is_raw else request.files["f"].read()

    sent = {"data": jpeg, "content_type": "image/jpeg"}
    response = app.test_client().post(
        "/", **sent if is_raw else {"data": {"f": (io.BytesIO(jpeg), "a")}}
    )
    assert response.status_code == status and (
        status == 413 or is_flipped_once(jpeg, response.data)
    )


@pytest.mark.parametrize("read_first", [None, "form", "data"])
def test_a_hook_can_read_the_form_whatever_was_read_before(png, read_first):
    class FormChoiceHook:
        def should_protect(self, upload):
            return Skip("no") if upload.context["request"].form["protect"] == "no" else None

    app = Flask(__name__)

    @app.before_request
    def read():
        if read_first:
            request.form if read_first == "form" else request.get_data()

    @app.post("/")
    @protect_uploads(protector=FakeProtector(hooks=[FormChoiceHook()]))
    def view():
        return request.files["f"].read()

    for choice in ("yes", "no"):
        data = (
            app.test_client().post("/", data={"protect": choice, "f": (io.BytesIO(png), "a")}).data
        )
        assert is_flipped_once(png, data) == (choice == "yes")


def test_a_view_that_catches_a_refusal_gets_no_photo_and_an_exempt_one_gets_it_as_sent(png):
    app = Flask(__name__)
    ProtectUploads(app, FakeProtector())

    @app.post("/")
    def swallow_error():
        with suppress(Exception):
            request.get_data()
        return request.get_data()

    app.post("/exempt")(protection_exempt(lambda: request.get_data()))
    assert app.test_client().post("/", data=png[:300]).status_code == 400
    assert app.test_client().post("/exempt", data=png).data == png


def test_the_report_reaches_the_view(png):
    app = Flask(__name__)
    ProtectUploads(app, FakeProtector())

    @app.post("/")
    def view():
        photos = request.files.getlist("f") or [request.get_data()]
        return [(report := get_report(photo)) and report.largest_change for photo in photos]

    files = [(io.BytesIO(png), "a.png"), (io.BytesIO(b"text"), "b.txt")]
    assert app.test_client().post("/", data={"f": files}).json == [4, None]
    assert app.test_client().post("/", data=png).json == [4]


def test_a_form_that_was_already_parsed_hides_no_photo_in_a_text_field(png):
    app = Flask(__name__)
    app.before_request(lambda: request.form and None)
    app.post("/")(protect_uploads(lambda: request.form["a"], protector=FakeProtector()))
    body, content_type = encode_multipart_formdata(
        {"a": (None, png, "text/plain; charset=iso-8859-1")}
    )
    response = app.test_client().post("/", data=body, content_type=content_type)
    assert response.status_code == 400 and "holds an image" in response.text
