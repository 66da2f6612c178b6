"""The front page, in Chromium."""

import base64
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from atfs_sdk.testing import FakeProtector
from tests.service.servers import TOKEN, get_report, post_photo, run_service, serve_in_thread
from tests.support import (
    ROOT,
    compute_difference,
    decode_image,
    encode_image,
    is_flipped_once,
    make_portrait,
    wait_until,
)

expect.set_options(timeout=60_000)


def choose_files(page, data, name="me.png"):
    page.locator("#work").wait_for()
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": data})


def download_result(page):
    with page.expect_download() as started:
        page.get_by_text("Download", exact=True).click()
    return started.value.suggested_filename, started.value.path().read_bytes()


def press_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def drop_paths(page, *paths):
    """Drop files or directories from the disk, as a user would."""
    page.locator("#work").wait_for()
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for event in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event, "x": 150, "y": 300, "data": data})


@pytest.fixture(params=[1280, 390], ids=["desktop", "phone"])
def sized_page(request, page):
    page.set_viewport_size({"width": request.param, "height": 700})
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") == request.param


@pytest.fixture
def blocked_service():
    """A service whose calls wait for `release`, and that refuses a second concurrent request."""
    release = threading.Event()
    protector = FakeProtector(hooks=[SimpleNamespace(should_protect=lambda _: release.wait(60))])
    with run_service(protector, max_in_flight=1, max_waiting=0) as url:
        yield SimpleNamespace(url=url, calls=protector.calls, release=release)
        release.set()


def test_a_dropped_photo_is_protected_reported_and_downloaded(page, url, png):
    requested, logged = [], []
    page.on("request", lambda request: requested.append(request.url.removeprefix("blob:")))
    page.on("console", lambda message: logged.append(message.text))
    page.goto(url)
    dragged = page.evaluate_handle(
        """(text) => {
            const transfer = new DataTransfer();
            const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
            transfer.items.add(new File([bytes], "<b>me.png"));
            return transfer;
        }""",
        base64.b64encode(png).decode(),
    )
    page.get_by_text("Drop photos here").wait_for()
    page.dispatch_event("#drop", "drop", {"dataTransfer": dragged})
    name, data = download_result(page)
    assert name.endswith("me-protected.png") and is_flipped_once(png, data)
    expect(page.locator("#report")).to_contain_text(get_report(post_photo(url, png))["fingerprint"])
    expect(page.locator("#status")).to_have_text("<b>me.png")
    assert all(address.startswith(f"{url}/") for address in requested) and not logged


def test_the_viewer_shows_each_side_pixel_for_pixel_at_full_size(page, url):
    original = make_portrait(1400, 900)
    page.goto(url)
    choose_files(page, encode_image(original, "BMP"), "large.bmp")
    page.locator("#result").wait_for()
    assert page.locator("#protected").bounding_box()["width"] < 1400
    press_button(page, "Full size")
    page.locator("#scroller").evaluate("(scroller) => scroller.scrollTo(200, 100)")
    frame = page.locator("#scroller").bounding_box()

    def measure_difference_at(left):
        clip = {
            "x": round(frame["x"]) + left,
            "y": round(frame["y"]) + 60,
            "width": 99,
            "height": 99,
        }
        actual = decode_image(page.screenshot(clip=clip)).convert("RGB")
        return set(
            compute_difference(actual, original.crop((200 + left, 160, 299 + left, 259))).flat
        )

    for view, changes in [
        ("Original", [{0}, {0}]),
        ("Protected", [{4}, {4}]),
        ("Both", [{0}, {4}]),
    ]:
        press_button(page, view)
        assert [measure_difference_at(100), measure_difference_at(600)] == changes

    middle = frame["y"] + frame["height"] / 2
    page.mouse.move(frame["x"] + frame["width"] / 2, middle)
    page.mouse.down()
    page.mouse.move(frame["x"] + 50, middle)
    page.mouse.up()
    assert measure_difference_at(100) == {4}


def test_a_smaller_epsilon_is_called_weaker_in_the_page_and_the_files_name(page, png):
    with run_service(FakeProtector(epsilon=5 / 255)) as url:
        page.goto(url)
        choose_files(page, png)
        expect(page.locator("#report")).to_contain_text("Epsilon5 levels")
        press_button(page, "2")
        expect(page.locator("#report")).to_contain_text("Epsilon2 levels")
        expect(page.locator("#epsilon-hint")).to_contain_text("weaker than the service's own 5")
        assert download_result(page)[0] == "me-protected-epsilon-2.png"


def test_a_refusal_clears_the_last_result(page, url, png):
    page.goto(url)
    choose_files(page, png)
    page.locator("#download").wait_for()
    choose_files(page, b"plain text", "notes.txt")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt was not protected")
    assert page.locator("#download").is_hidden() and page.locator("#viewer").is_hidden()


def test_formats_that_the_browser_cannot_show_are_still_protected(page, url):
    page.goto(url)
    choose_files(page, (ROOT / "tests/photos/turned.heic").read_bytes(), "a.heic")
    expect(page.get_by_role("status")).to_contain_text("protected photo alone")
    assert download_result(page)[0] == "a-protected.jpg"
    choose_files(page, encode_image(make_portrait(), "TIFF"), "a.tiff")
    expect(page.get_by_role("status")).to_contain_text("choose another format")
    page.get_by_label("Format").select_option("PNG")
    expect(page.locator("#protected")).to_be_visible()
    assert decode_image(download_result(page)[1]).format == "PNG"


def test_it_asks_for_the_token_and_keeps_epsilon_when_it_asks_again(sized_page, png):
    page = sized_page

    def enter_token(token):
        page.fill("#token", token)
        press_button(page, "Use token")

    with run_service(token=TOKEN) as url:
        page.goto(url)
        enter_token("wrong")
        expect(page.get_by_role("alert")).to_have_text("The token is wrong.")
        enter_token("пароль")
        expect(page.get_by_role("alert")).to_contain_text("only ASCII")
        enter_token(TOKEN)
        choose_files(page, png)
        assert is_flipped_once(png, download_result(page)[1])
        page.route("**/v1/protect?*", lambda route: route.fulfill(status=401), times=1)
        press_button(page, "12")
        expect(page.locator("#token")).to_be_in_viewport()
        enter_token(TOKEN)
        expect(page.locator("#report")).to_contain_text("Epsilon12 levels")
        expect(page.locator("#login")).to_be_hidden()


def test_quick_changes_keep_one_request_in_flight_and_send_the_last(page, blocked_service, png):
    page.goto(blocked_service.url)
    choose_files(page, png)
    wait_until(lambda: blocked_service.calls)
    for levels in ("2", "4", "8", "12"):
        press_button(page, levels)
    blocked_service.release.set()
    expect(page.locator("#report")).to_contain_text("Epsilon12 levels")
    assert len(blocked_service.calls) == 2


def test_a_request_is_cancelled_and_retried(sized_page, blocked_service, png):
    page = sized_page
    page.goto(blocked_service.url)
    choose_files(page, png)
    wait_until(lambda: blocked_service.calls)
    with page.expect_event("requestfailed"):
        press_button(page, "Cancel")
    expect(page.get_by_role("status")).to_contain_text("Cancelled")
    blocked_service.release.set()
    wait_until(lambda: page.request.get(f"{blocked_service.url}/readyz").ok)
    assert page.locator("#download").is_hidden()
    press_button(page, "Try again")
    assert is_flipped_once(png, download_result(page)[1])


def test_several_photos_are_each_protected_or_named_as_failed(sized_page, url, png, tmp_path):
    page, other = sized_page, encode_image(make_portrait(30, 30), "PNG")
    files = {"a.png": png, "long" * 30 + ".txt": b"text", "b.png": other}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "holiday").mkdir()
    page.goto(url)
    drop_paths(page, *(tmp_path / name for name in [*files, "holiday"]))
    expect(page.locator("#photos small")).to_have_text(["protected", "failed"] * 2)
    expect(page.locator("#progress")).to_have_text("2 of 4 protected")
    page.get_by_role("button", name="holiday").click()
    expect(page.get_by_role("alert")).to_contain_text("It is a directory")
    page.get_by_role("button", name="b.png").click()
    assert is_flipped_once(other, download_result(page)[1])
    with page.expect_download(lambda file: file.suggested_filename == "b-protected.png") as last:
        with page.expect_download() as first:
            press_button(page, "Download all")
        assert is_flipped_once(png, first.value.path().read_bytes())
    assert is_flipped_once(other, last.value.path().read_bytes())
    press_button(page, "Clear list")
    expect(page.locator("#drop")).to_be_visible()


def test_a_moved_file_is_reported(page, blocked_service, png, tmp_path):
    for name in ("a.png", "b.png"):
        (tmp_path / name).write_bytes(png)
    page.goto(blocked_service.url)
    drop_paths(page, tmp_path / "a.png", tmp_path / "b.png")
    wait_until(lambda: blocked_service.calls)
    for name in ("a.png", "b.png"):
        (tmp_path / name).unlink()
    blocked_service.release.set()
    press_button(page, "8")  # The first photo is in memory by now.
    expect(page.locator("#report")).to_contain_text("Epsilon8 levels")
    page.get_by_role("button", name="b.png").click()
    expect(page.get_by_role("alert")).to_contain_text("may have been moved")


def test_the_photo_and_errors_are_on_screen_after_choosing_a_file(sized_page, url, png):
    page = sized_page
    page.goto(url)
    for data, element_id in [(png, "#frame"), (b"text", "#problem"), (png, "#frame")]:
        with page.expect_file_chooser() as chooser:
            press_button(page, "Add photos")
        chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": data})
        expect(page.locator(element_id)).to_be_in_viewport(ratio=0.99)


def test_transparency_has_a_checkerboard_and_the_photo_a_focus_ring(page, url):
    image = make_portrait(200, 200).convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 64, 64))
    page.goto(url)
    choose_files(page, encode_image(image, "PNG"))
    page.locator("#result").wait_for()
    corner = decode_image(page.locator("#layers").screenshot()).convert("L").crop((8, 8, 40, 40))
    assert {200, 255} <= {value for _, value in corner.getcolors()}
    page.keyboard.press("Tab")
    expect(page.locator("#scroller")).to_be_focused()
    expect(page.locator("#frame")).to_have_css("outline-style", "solid")


class FaceReportingProtector(FakeProtector):
    """Reports a face under `preset="strong"`."""

    def _protect_files(self, *arguments):
        fields = {"face_count": 1, "identity_similarity": 0.0}
        fields = fields if self.settings.preset == "strong" else {}
        results = super()._protect_files(*arguments)
        return [replace(result, report=replace(result.report, **fields)) for result in results]


def test_a_profile_is_offered_and_its_result_is_explained(sized_page):
    page, profile = sized_page, {"preset": "strong", "max_side": 100, "epsilon": 5 / 255}
    with run_service(FaceReportingProtector(), profiles={"avatar": profile}) as url:
        page.goto(url)
        choose_files(page, encode_image(make_portrait(200, 150), "JPEG"), "a.jpeg")
        expect(page.locator("#notes")).to_contain_text("JPEG compression adds the rest")
        expect(page.locator("#report")).not_to_contain_text("Faces")
        page.get_by_label("Profile").select_option("avatar")
        expect(page.locator("#report")).to_contain_text("Faces1Identity similarity0.00")
        expect(page.locator("#report")).to_contain_text("Size100 × 75Epsilon5 levels")  # noqa: RUF001
        expect(page.locator("#notes")).to_contain_text("100 pixels, so it was reduced from 200")
        assert download_result(page)[0] == "a-protected.jpeg"


@pytest.mark.parametrize("width", [320, 390])
def test_it_fits_a_phone(page, url, width):
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(url)
    choose_files(page, encode_image(make_portrait(900, 600), "JPEG"), "long" * 30 + ".jpg")
    page.locator("#result").wait_for()
    press_button(page, "Full size")
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_another_sites_page_is_refused(page, png):
    protector = FakeProtector()

    async def other_site(scope, receive, send):
        if scope["type"] == "http":
            await HTMLResponse("<p>Another site</p>")(scope, receive, send)

    with run_service(protector) as url, serve_in_thread(other_site) as other:
        page.goto(other)
        with page.expect_response(f"{url}/v1/protect") as sent:
            page.evaluate(
                "([url, bytes]) => fetch(url, "
                "{ method: 'POST', mode: 'no-cors', body: Uint8Array.from(bytes) })",
                [f"{url}/v1/protect", list(png)],
            )
    assert sent.value.status == 403 and not protector.calls
