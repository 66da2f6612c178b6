"""The Django example, used as its members would use it."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import requests
from PIL import Image

from tests.integrations.example_apps import run_example_app
from tests.support import ROOT, compute_difference, decode_image, encode_image, make_portrait


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def site(site_directory):
    """The site's URL, and a function that lists its photos and originals."""
    with (
        (site_directory / "log").open("w") as log,
        run_example_app("uvicorn", "django_app.app:asgi", site_directory, stderr=log) as url,
    ):
        yield url, lambda: [p for p in site_directory.glob("[mo]*/**/*") if p.is_file()]


def log_in(page, name):
    page.fill("#id_username", name)
    page.fill("#id_password", "a long password")
    page.click("main button")


def assert_fits_viewport(page):
    """Check the desktop width, and then the phone width, at which the test continues."""
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url


def create_account(page, url, name):
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{url}/join")
    page.fill("#id_username", name)
    page.fill("#id_password1", "a long password")
    page.fill("#id_password2", "a long password")
    page.click("main button")


def choose_file(page, data, name="me.png"):
    page.set_input_files("[type=file]", {"name": name, "mimeType": "text/plain", "buffer": data})


def add_photo(page, data, name="me.png"):
    page.click("nav >> text=Add")
    choose_file(page, data, name)
    page.click("main button")


def fetch_image(page, url, selector="figure img"):
    image = page.locator(selector)
    image.evaluate("image => image.decode()")
    return page.request.get(url + image.get_attribute("src")).body()


def delete_account(page):
    page.click("nav >> text=Profile")
    page.click("text=Delete my account")
    page.wait_for_selector("nav >> text=Join")


def test_a_photo_is_protected_shown_returned_to_its_owner_and_deleted(page, site, png):
    url, list_files = site
    create_account(page, url, "ada")
    add_photo(page, png[:300])
    assert "truncated" in page.inner_text(".errorlist") and not list_files()

    add_photo(page, png)
    assert 0 < compute_difference(decode_image(fetch_image(page, url)), make_portrait()).max() <= 6
    photo_page, image_url = page.url, url + page.get_attribute("figure img", "src")
    with page.expect_download() as download:
        page.click("text=Download my original")
    assert download.value.path().read_bytes() == png and len(list_files()) == 4

    page.click("text=Log out")
    create_account(page, url, "bob")
    page.click(".tiles img")
    assert page.url == photo_page and not page.locator("text=Delete").count()
    assert page.request.get(f"{photo_page}/original").status == 404
    delete_account(page)

    page.click("nav >> text=Log in")
    log_in(page, "ada")
    page.goto(photo_page)
    page.click("button:text('Delete')")
    page.wait_for_selector("text=No photos yet")
    assert page.request.get(image_url).status == 404 and not list_files()


def test_a_member_opts_out_and_then_leaves_nothing_behind(page, site):
    url, list_files = site
    create_account(page, url, "cy")
    page.click("nav >> text=Profile")
    choose_file(page, (ROOT / "tests" / "photos" / "turned.heic").read_bytes(), "me.heic")
    page.click("text=Save profile")
    avatar = fetch_image(page, url, ".avatar")
    assert decode_image(avatar).format == "JPEG" and b"atfs-seal" in avatar

    assert "is protected" in page.inner_text(".avatar-status")
    page.click("nav >> text=Add")
    assert "will be protected" in page.inner_text(".notice")

    page.click("nav >> text=Profile")
    page.uncheck("#id_protect_photos")
    page.click("text=Save profile")
    assert "is protected" in page.inner_text(".avatar-status")
    page.click("nav >> text=Profile")
    frames = [make_portrait(), make_portrait().transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    choose_file(
        page, encode_image(frames[0], "GIF", save_all=True, append_images=frames[1:]), "me.gif"
    )
    page.click("text=Save profile")
    assert decode_image(fetch_image(page, url, ".avatar")).format == "JPEG"
    assert "is not protected" in page.inner_text(".avatar-status")
    page.click("nav >> text=Add")
    assert "will not be protected" in page.inner_text(".notice")
    add_photo(page, encode_image(make_portrait(), "PNG") + b"51.5 N")
    data = fetch_image(page, url)
    assert (
        not compute_difference(decode_image(data), make_portrait()).any() and b"51.5 N" not in data
    )
    assert "Not protected" in page.inner_text("figcaption") and len(list_files()) == 7

    delete_account(page)
    assert not list_files()


def test_a_repeated_submission_publishes_once(page, site, png):
    url, list_files = site
    create_account(page, url, "dee")
    page.click("nav >> text=Add")
    token = page.input_value("main [name=csrfmiddlewaretoken]")
    choose_file(page, png)
    page.dblclick("main button", delay=20)
    page.wait_for_selector("figure")
    assert len(list_files()) == 4

    def submit(data):
        return requests.post(
            f"{url}/photos/new",
            {"csrfmiddlewaretoken": token},
            files={"image": data},
            cookies=cookies,
        ).url

    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    assert submit(png) == page.url
    with ThreadPoolExecutor(2) as pool:
        (other_url,) = set(pool.map(submit, [png + b"other"] * 2))
    assert other_url != page.url and len(list_files()) == 8
    delete_account(page)


def test_deletion_continues_after_the_session_has_expired(page, site, png):
    url, list_files = site
    create_account(page, url, "eve")
    add_photo(page, png)
    for link, question in [(None, "this photo"), ("nav >> text=Profile", "your account")]:
        if link:
            page.click(link)
        page.wait_for_selector("button.danger")
        page.context.clear_cookies(name="sessionid")
        page.click("button.danger")
        log_in(page, "eve")
        page.wait_for_selector(f"h1:has-text('Delete {question}')")
        assert_fits_viewport(page)
        page.click("button.danger")
        page.wait_for_selector("text=No photos yet")
        assert not list_files()
    page.wait_for_selector("nav >> text=Join")


def test_long_text_fits_and_every_photo_is_reachable(page, site, site_directory, png):
    url, _ = site
    create_account(page, url, "w" * 150)
    page.click("nav >> text=Add")
    choose_file(page, png)
    page.fill("#id_caption", "<b>" + "W" * 197)
    assert_fits_viewport(page)
    page.click("main button")
    assert page.inner_text("figcaption").startswith("<b>W")
    assert_fits_viewport(page)
    photo_url = page.url
    with closing(sqlite3.connect(site_directory / "db.sqlite3", autocommit=True)) as database:
        columns = "image, caption, sent_as, is_protected, owner_id"
        for _ in range(6):  # doubles the rows
            database.execute(
                f"INSERT INTO gallery_photo ({columns}) SELECT {columns} FROM gallery_photo"
            )
    for link in ("nav >> text=Gallery", "nav >> text=Mine"):
        page.click(link)
        page.click("text=Older")
        page.wait_for_selector("text=Page 2 of 2")
        assert page.locator(".tiles img").count() == 4
        assert_fits_viewport(page)
    page.locator(".tiles a").last.click()
    page.wait_for_url(photo_url)
    delete_account(page)


def test_errors_have_a_page_and_a_log_entry_and_leave_no_file(page, site, site_directory, png):
    url, list_files = site
    create_account(page, url, "fay")
    assert page.goto(f"{url}/photos/999999").status == 404
    assert page.inner_text("h1") == "Not found" and page.is_visible("nav >> text=Mine")
    response = requests.post(f"{url}/join")
    assert response.status_code == 403 and "This form has expired" in response.text
    response = requests.get(f"{url}/?" + "a&" * 1001)
    assert response.status_code == 400 and "Back to the gallery" in response.text

    add_photo(page, png)
    page.wait_for_selector("text=Download my original")
    next(site_directory.glob("originals/*")).unlink()
    page.reload()
    assert page.is_visible("text=No original was kept") and not page.is_visible("text=Download")
    page.click("button.danger")
    page.wait_for_selector("text=No photos yet")

    for directory, title in [
        ("media/photos/sizes/large", "went wrong"),
        ("originals", "Not saved"),
    ]:
        blocker = site_directory / directory
        blocker.rmdir()
        blocker.touch()
        add_photo(page, png)
        page.wait_for_selector(f"h1:has-text('{title}')")
        page.click("text=Back to the gallery")
        blocker.unlink()
        assert not list_files()
    assert re.search("Could not store 'photos/me_", (site_directory / "log").read_text())
    delete_account(page)
