"""The manual's Python examples run as written. The service's are run in `tests/service`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from tests.integrations.conftest import aws, moto  # noqa: F401 (fixtures)
from tests.manual.markdown import list_examples
from tests.support import ROOT, encode_image, make_portrait

# These need SFace's weights, or minutes of CPU time, so they are only type-checked.
TYPE_CHECK_ONLY = ('"sface"', "atfs_sdk.evaluate")


def select_examples(page, text=""):
    examples = [e for e in list_examples() if e.page == f"docs/{page}.md" and text in e.code]
    assert examples
    return examples


def is_standalone(example):
    has_own_test = example.is_django or example.page in ("docs/s3.md", "docs/service.md")
    return not has_own_test and not any(name in example.code for name in TYPE_CHECK_ONLY)


@pytest.fixture
def upload(tmp_path, monkeypatch):
    """A JPEG, which is also `photo.jpg` in the working directory."""
    monkeypatch.chdir(tmp_path)
    data = encode_image(make_portrait(128, 96), "JPEG")
    (tmp_path / "photo.jpg").write_bytes(data)
    return data


@pytest.mark.parametrize("example", list(filter(is_standalone, list_examples())), ids=str)
def test_a_standalone_example_runs(example, upload):
    shutil.copy(ROOT / "tests/stored/training/format-2.safetensors", "mine.safetensors")
    example.run(__name__=__name__, upload=upload)


def test_the_flask_example_protects_an_upload(upload):
    (example,) = select_examples("web", "Flask(")
    client = example.run(__name__=__name__)["app"].test_client()
    with Path("photo.jpg").open("rb") as file:
        response = client.post("/avatar", data={"photo": file})
    assert response.status_code == 200 and response.json["bytes"] != len(upload)


def test_the_fastapi_example_returns_a_fingerprint(upload):
    (example,) = select_examples("web", "Depends(")
    client = TestClient(example.run(__name__=__name__)["app"])
    (fingerprint,) = client.post("/photos", files={"photo": ("a.jpg", upload)}).json()
    assert len(fingerprint) == 16


def test_the_s3_examples_publish_and_take_down_a_photo(aws, upload):  # noqa: F811
    for bucket in ("intake", "public-bucket"):
        aws.s3.create_bucket(Bucket=bucket)
    aws.bucket = "intake"
    namespace = {"event": aws.put("a.heic", upload), "context": None}
    aws.bucket = "public-bucket"
    key_counts = []
    for example in select_examples("s3"):
        namespace = example.run(**namespace)
        key_counts.append(len(aws.keys("photos/a.heic")))
    assert (key_counts[0], key_counts[-1]) == (1, 0) and len(namespace["plan"].writes) >= 2


def test_the_django_examples_make_a_working_site(upload, tmp_path):
    command = [sys.executable, "-m", "tests.manual.django_examples", tmp_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert process.returncode == 0, process.stderr
