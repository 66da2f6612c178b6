"""The Flask and FastAPI examples."""

import re
from concurrent.futures import ThreadPoolExecutor

import requests

from tests.integrations.example_apps import run_example_app
from tests.support import ROOT, compute_difference, decode_image, make_portrait


def upload_and_download(url, data):
    page = requests.post(url, files={"photo": ("a.png", data)})
    return requests.get(url + re.search(r'src="(.*?)"', page.text)[1]).content


def test_the_fastapi_app_protects_an_upload_once(png, tmp_path):
    with run_example_app("uvicorn", "fastapi_app.app:app", tmp_path) as url:
        output = upload_and_download(url, png)
        assert upload_and_download(url, output) == output
    assert 0 < compute_difference(decode_image(output), make_portrait()).max() <= 6


def test_metrics_count_across_preloaded_workers(png, tmp_path):
    with (
        run_example_app("gunicorn", "flask_app.app:app", tmp_path) as url,
        ThreadPoolExecutor(4) as pool,
    ):
        (output,) = set(pool.map(upload_and_download, [url] * 6, [png] * 6))
        assert set(pool.map(upload_and_download, [url] * 4, [output] * 4)) == {output}
        metrics = requests.get(f"{url}/metrics").text
    assert 'atfs_uploads_total{outcome="protected",source="flask"} 6.0' in metrics
    assert len(list(tmp_path.glob("counter_*"))) == 2


def test_a_browser_shows_what_each_format_becomes(page, tmp_path):
    for name in ("a.webp", "a.avif", "a.gif"):
        make_portrait().save(tmp_path / name)
    with run_example_app("gunicorn", "flask_app.app:app", tmp_path, workers=1) as url:
        for photo in (ROOT / "tests" / "photos" / "turned.heic", *tmp_path.glob("a.*")):
            page.goto(url)
            page.set_input_files("input[type=file]", photo)
            page.click("button")
            assert page.locator("img").evaluate("i => i.decode().then(() => i.naturalWidth)") == 64
