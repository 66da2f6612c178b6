import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import anyio.from_thread
import pytest
import requests
import uvicorn
from fastapi import Body, Depends, FastAPI, File, Form, Request, Response, UploadFile
from fastapi.testclient import TestClient

from atfs_sdk import Skip
from atfs_sdk.integrations.asgi import get_report
from atfs_sdk.integrations.fastapi import (
    OriginalsMiddleware,
    ProtectedUpload,
    ProtectUploads,
    ProtectUploadsMiddleware,
)
from atfs_sdk.testing import FakeProtector
from tests.support import encode_image, find_free_port, is_flipped_once, make_portrait, wait_until

release = threading.Event()


class BlockingHook:
    def should_protect(self, upload):
        if upload.name == "hold":
            release.wait(60)


fake = FakeProtector(hooks=[BlockingHook()])
protected = ProtectUploads(fake, secret="key", max_in_flight=1, max_waiting=0)
app = FastAPI(dependencies=[Depends(protected)])


@app.put("/list")
async def describe_files(files: Annotated[list[UploadFile], Depends(protected)]):
    return [[f.filename, f.content_type, f.size == len(await f.read())] for f in files]


@app.post("/parameter")
def parameter(f: Annotated[bytes, File()]):
    return Response(f)


@app.post("/raw")
def raw(body: Annotated[bytes, Body()]):
    return Response(body)


@app.post("/json")
async def echo(body: dict):
    return body


@pytest.fixture(scope="module")
def url():
    server = uvicorn.Server(
        uvicorn.Config(app, "127.0.0.1", port := find_free_port(), log_level="error")
    )
    thread = threading.Thread(target=server.run)
    thread.start()
    wait_until(lambda: server.started)
    yield f"http://127.0.0.1:{port}"
    server.should_exit = True
    thread.join()


def test_the_dependency_yields_protected_uploads(url, png):
    files = [("f", ("a.txt", png, "text/plain")), ("f", ("b.txt", b"text", "text/plain"))]
    assert requests.put(f"{url}/list", files=files).json() == [
        ["a.txt.png", "image/png", True],
        ["b.txt", "text/plain", True],
    ]
    assert fake.calls[-1].upload.source == "fastapi"


@pytest.mark.parametrize("side", [40, 700])
def test_an_endpoints_own_parameters_are_protected_once(url, side):
    data = encode_image(make_portrait(side, side), "BMP")
    output = requests.post(f"{url}/parameter", files={"f": data}).content
    assert is_flipped_once(data, output)
    assert requests.post(f"{url}/parameter", files={"f": output}).content == output


def test_bad_input_names_its_cause(url, png):
    response = requests.post(f"{url}/parameter", files={"f": png[:300]})
    assert response.status_code == 400 and "truncated" in response.json()["detail"]


def test_the_loop_stays_free_and_overload_is_a_503(url, png):
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(requests.post, f"{url}/parameter", files={"f": ("hold", png)})
        wait_until(lambda: fake.calls and fake.calls[-1].upload.name == "hold")
        assert requests.post(f"{url}/json", json={"a": 1}).json() == {"a": 1}
        busy = requests.post(f"{url}/parameter", files={"f": png})
        assert (busy.status_code, busy.headers["Retry-After"], held.done()) == (503, "5", False)
        release.set()
    assert held.result().status_code == 200


def test_a_raw_photo_never_reaches_a_body_parameter_unprotected(url, png):
    response = requests.post(f"{url}/raw", png, headers={"Content-Type": "image/png"})
    assert response.status_code == 415
    assert requests.post(f"{url}/raw", b"text").content == b"text"


def test_the_middleware_covers_mounted_apps_and_earlier_dependencies(png):
    received_data, fake = [], FakeProtector()

    async def read_form_first(request: Request):
        received_data.append(await (await request.form())["f"].read())

    inner = FastAPI(dependencies=[Depends(read_form_first), Depends(ProtectUploads(fake))])
    inner.post("/parameter")(lambda: None)
    outer = FastAPI()
    outer.post("/raw")(raw), outer.post("/exempt")(raw), outer.mount("/inner", inner)
    outer.add_middleware(
        ProtectUploadsMiddleware,
        fake,
        exempt=lambda scope: scope["path"] == "/exempt",
        max_body_bytes=99_999,
    )
    with TestClient(outer) as client:
        assert client.post("/inner/parameter", files={"f": png}).status_code == 200
        assert is_flipped_once(png, received_data[0]) and len(fake.calls) == 1
        assert fake.calls[0].upload.context["request"].url.path == "/inner/parameter"
        assert is_flipped_once(png, client.post("/raw", content=iter([png[:9], png[9:]])).content)
        assert client.post("/exempt", content=png).content == png
        assert client.post("/raw", files={"f": bytes(100_000)}).status_code == 413


def test_a_body_that_is_no_photo_keeps_streaming():
    blocks = [
        {"type": "http.request", "body": bytes([n]) * 20_000, "more_body": True} for n in b"ab"
    ]
    observations = []

    async def receive():
        return blocks.pop(0)

    async def app(scope, receive, send):
        observations.append(((await receive())["body"][:1], len(blocks)))

    middleware = ProtectUploadsMiddleware(app, FakeProtector())
    asyncio.run(middleware({"type": "http", "headers": []}, receive, None))
    assert observations == [(b"a", 1)]


@pytest.mark.parametrize("as_middleware", [False, True])
def test_a_hook_can_read_the_form_and_the_endpoint_still_gets_the_output(png, as_middleware):
    class FormChoiceHook:
        def should_protect(self, upload):
            async def read():
                async with upload.context["request"].form() as form:
                    return form["protect"]

            return None if anyio.from_thread.run(read) == "yes" else Skip("no")

    fake = FakeProtector(hooks=[FormChoiceHook()])
    app = FastAPI(dependencies=[] if as_middleware else [Depends(ProtectUploads(fake))])
    if as_middleware:
        app.add_middleware(ProtectUploadsMiddleware, fake)

    @app.post("/")
    async def view(request: Request):
        return Response(await (await request.form())["f"].read())

    for choice in ("yes", "no"):
        data = (
            TestClient(app).post("/", data={"protect": choice}, files={"f": png + b"GPS"}).content
        )
        assert is_flipped_once(png, data) == (choice == "yes") and not data.endswith(b"GPS")


@pytest.mark.parametrize(("status", "original_count"), [(201, 1), (401, 0)])
def test_a_returned_refusal_leaves_no_original(png, tmp_path, status, original_count):
    app = FastAPI(dependencies=[Depends(ProtectUploads(FakeProtector(), originals=tmp_path))])
    app.add_middleware(OriginalsMiddleware)
    app.post("/")(lambda: Response(status_code=status))
    with TestClient(app) as client:
        assert client.post("/", files={"f": png}).status_code == status
    assert len(list(tmp_path.iterdir())) == original_count


def test_a_dependency_with_originals_requires_the_middleware(png, tmp_path, caplog):
    dependencies = [ProtectUploads(FakeProtector(), originals=path) for path in (None, tmp_path)]
    for count in (1, 2):
        app = FastAPI(dependencies=[*map(Depends, dependencies[-count:])])
        app.post("/")(lambda: Response(status_code=401))
        assert TestClient(app).post("/", files={"f": png}).status_code == 500
    assert "OriginalsMiddleware" in caplog.text and not list(tmp_path.iterdir())


@pytest.mark.parametrize("installation", ["add_middleware", "wrap", "dependency"])
@pytest.mark.parametrize(
    ("app_limit", "route_limit", "status"),
    [
        (None, 3000, 200),
        (99, 3000, 200),
        (3000, None, 200),
        (None, 99, 413),
        (3000, 99, 413),
        (99, None, 413),
    ],
)
def test_max_body_size_applies_to_the_upload(jpeg, installation, app_limit, route_limit, status):
    fake, received = FakeProtector(output_format="BMP"), []
    dependencies = [Depends(ProtectUploads(fake))] if installation == "dependency" else []
    app = FastAPI(max_body_size=app_limit, dependencies=dependencies)

    @app.post("/", max_body_size=route_limit)
    async def view(request: Request):
        received.append((await request.body(), request.headers))

    if installation == "add_middleware":
        app.add_middleware(ProtectUploadsMiddleware, fake)
    client = TestClient(ProtectUploadsMiddleware(app, fake) if installation == "wrap" else app)
    assert client.post("/", content=jpeg).status_code == status
    assert client.post("/", content=iter([jpeg])).status_code == status
    assert len(received) == (2 if status == 200 else 0)
    for body, headers in received:
        assert is_flipped_once(jpeg, body) and int(headers["content-length"]) == len(body) > 3000


def test_the_middleware_changes_only_the_route_in_the_outer_scope(png):
    inner, scopes = FastAPI(), []
    inner.post("/")(raw)

    async def outer(scope, receive, send):
        headers = list(scope["headers"])
        await ProtectUploadsMiddleware(inner, FakeProtector())(scope, receive, send)
        assert scope["headers"] == headers
        scopes.append(scope)

    assert is_flipped_once(png, TestClient(outer).post("/", content=png).content)
    assert scopes[0]["route"].path == "/" and not any("atfs" in key for key in scopes[0])


def test_a_parsed_form_hides_no_photo_in_a_text_field_or_another_multipart_type(png):
    app = FastAPI(dependencies=[Depends(ProtectUploads(FakeProtector()))])

    @app.post("/")
    async def view(request: Request, text: Annotated[str, Form()] = ""):
        return Response(text.encode("latin-1") or await request.body())

    client = TestClient(app)
    assert client.post("/", files={"text": (None, png)}).status_code == 400
    assert client.post("/", files={"text": (None, b"<!-- a -->")}).content == b"<!-- a -->"
    response = client.post("/", content=png, headers={"Content-Type": "multipart/mixed"})
    assert is_flipped_once(png, response.content)


@pytest.mark.parametrize("has_middleware", [False, True])
def test_the_report_reaches_the_endpoint(png, has_middleware):
    fake = FakeProtector()
    app, dependency = FastAPI(), Depends(ProtectUploads(fake))
    if has_middleware:
        app.add_middleware(ProtectUploadsMiddleware, fake)

    @app.post("/unparsed")
    def get_presets(uploads: Annotated[list[ProtectedUpload], dependency]):
        return [upload.report and upload.report.preset for upload in uploads]

    @app.post("/parsed", dependencies=[dependency])
    def look_up_presets(request: Request, f: list[UploadFile]):
        reports = [get_report(request.scope, upload.file) for upload in f]
        return [report and report.preset for report in reports]

    files, client = [("f", ("a.png", png)), ("f", ("b.txt", b"text"))], TestClient(app)
    assert client.post("/unparsed", files=files).json() == ["fake", None]
    assert client.post("/parsed", files=files).json() == ["fake", None]
    assert client.post("/unparsed", content=png).json() == ["fake"] and len(fake.calls) == 3
