"""The service's responses."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from atfs_sdk import ConfigurationError, Size, Skip
from atfs_sdk.integrations.logs import LoggingHook
from atfs_sdk.integrations.service import body
from atfs_sdk.options import format_size, parse_sizes
from atfs_sdk.testing import FakeProtector
from tests.service.servers import get_error, get_report, post_photo, run_service, start_partial_post
from tests.support import decode_image, encode_image, is_flipped_once, make_portrait, wait_until


@pytest.mark.parametrize("declared", [None, "image/gif", "application/x-www-form-urlencoded"])
def test_a_raw_body_gives_the_file_and_its_report(url, png, declared):
    response = post_photo(url, png, {"Content-Type": declared})
    assert (
        is_flipped_once(png, response.content) and response.headers["Content-Type"] == "image/png"
    )
    assert get_report(response)["largest_change"] == 4 and get_report(response)["levels"] == 6


def test_a_form_carries_the_file_under_any_field_and_its_parameters(url, png):
    form = {"data": {"format": "jpg"}, "files": {"photo": ("é;\n.png", png)}}
    response = requests.post(f"{url}/v1/protect?sizes=32", **form)
    assert (decode_image(response.content).format, decode_image(response.content).size) == (
        "JPEG",
        (32, 24),
    )
    assert re.fullmatch(
        r"attachment; filename\*=UTF-8''%C3%A9%3B[%\w]+\.png\.jpg",
        response.headers["Content-Disposition"],
    )


def test_a_body_too_large_for_memory_arrives_whole(url):
    large = encode_image(make_portrait(1700, 1600), "BMP")
    chunks = (large[offset : offset + 99_999] for offset in range(0, len(large), 99_999))
    assert len(large) > body.MAX_MEMORY_BYTES and is_flipped_once(
        large, post_photo(url, chunks).content
    )


def test_several_sizes_come_as_json_in_order(url, png):
    outputs = post_photo(url, png, sizes=["32,full", "20x20:crop:webp"]).json()["outputs"]
    images = [decode_image(base64.b64decode(output["data"])) for output in outputs]
    assert [image.size for image in images] == [(32, 24), (64, 48), (20, 20)]
    assert [output["format"] for output in outputs] == ["PNG", "PNG", "WEBP"]
    assert {output["report"]["preset"] for output in outputs} == {"fake"}


def test_quality_applies_to_that_request_alone(url, jpeg):
    before, low, after = (post_photo(url, jpeg, quality=q).content for q in (None, 30, None))
    assert len(low) < len(before) and before == after


@pytest.mark.parametrize("size", [None, Size(9, 9), Size(4, 3, True, "WEBP", 80), Size(4, 3, True)])
def test_a_size_round_trips_as_text(size):
    assert parse_sizes(f"{format_size(size)}, 7") == [size, Size(7, 7)]


@pytest.mark.parametrize(
    "query",
    [
        *(f"sizes={s}" for s in ["", "0", "a", "9:gif", "9:q0", "full:crop", "9" * 5000, "٣"]),
        "sizes=" + ",".join(["9"] * 17),
        *["format=svg", "format=", "quality=0", "quality=x", "levels=0", "levels=33"],
        *["quality=5&quality=6", "qualty=5", "url=http://127.0.0.1:9/a.png"],
    ],
    ids=lambda query: query[:24],
)
def test_an_invalid_parameter_is_refused_and_never_ignored(url, png, query):
    assert get_error(requests.post(f"{url}/v1/protect?{query}", png)) == (400, "ConfigurationError")


def test_a_form_must_hold_one_file_and_known_fields(url, png):
    for parts in [
        {"a": ("a.png", png), "b": ("b.png", png)},
        {"a": (None, png)},
        {"a": ("a.png", png), "qualty": (None, "5")},
    ]:
        assert requests.post(f"{url}/v1/protect", files=parts).status_code == 400
    assert (
        post_photo(url, png, {"Content-Type": "multipart/form-data; boundary=x"}).status_code == 400
    )


@pytest.mark.parametrize(
    "fields", [{"format": ["png", "webp"]}, {"format[]": "png"}, {"format": '["png"]'}]
)
def test_a_list_of_formats_is_refused_however_a_form_spells_it(url, png, fields):
    response = requests.post(f"{url}/v1/protect", fields, files={"file": png})
    assert get_error(response) == (400, "ConfigurationError")


def test_a_protectors_own_logging_hook_is_not_duplicated(png, caplog):
    with run_service(FakeProtector(hooks=[LoggingHook()])) as url:
        post_photo(url, png[:300], name="cut.png")
    assert caplog.text.count("cut.png") == 1


def test_refusals_have_the_adapters_statuses(url, jpeg):
    assert (
        get_error(post_photo(url, b"plain text"))
        == get_error(post_photo(url, b""))
        == (415, "NotAPhoto")
    )
    assert get_error(post_photo(url, jpeg[:700])) == (400, "BadImage")
    assert get_error(requests.get(f"{url}/v1/protect")) == (405, "ConfigurationError")
    with run_service(FakeProtector(max_pixels=100)) as strict:
        assert get_error(post_photo(strict, jpeg)) == (413, "ImageTooLarge")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError("/private"), (503, "ProtectionFailed")),
        (ConfigurationError("/private"), (500, "ConfigurationError")),
    ],
)
def test_the_services_own_errors_are_logged_and_not_sent(error, expected, png, caplog):
    with run_service(FakeProtector(error=error)) as url:
        response = post_photo(url, png)
    assert get_error(response) == expected
    assert "/private" in caplog.text and "/private" not in response.text


def test_a_skipped_photo_is_never_a_200(png):
    class OptOut:
        def should_protect(self, upload):
            return Skip(upload.context["request"].headers["X-Reason"])

    with run_service(FakeProtector(hooks=[OptOut()])) as url:
        response = post_photo(url, png, {"X-Reason": "opted out"})
    assert get_error(response) == (422, "Skipped") and response.json()["detail"] == "opted out"


def test_its_own_output_is_not_protected_twice(url, png):
    output = post_photo(url, png).content
    again = post_photo(url, output)
    assert again.content == output and get_report(again) is None


def test_a_smaller_epsilon_does_not_pass_for_the_services_own(url, png):
    weak, usual = post_photo(url, png, levels=2), post_photo(url, png)
    assert (get_report(weak)["levels"], get_report(usual)["levels"]) == (2, 6)
    assert get_report(post_photo(url, weak.content))["levels"] == 6
    assert requests.get(f"{url}/v1/setup").json()["setup"]["levels"] == 6


@pytest.mark.parametrize("declared", ["image/png", "multipart/form-data; boundary=x"])
def test_a_body_is_refused_at_the_limit_before_it_ends(declared, recorder):
    start = b'--x\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n'.ljust(99_000)
    chunk = b"%x\r\n%s\r\n" % (len(start), start)
    with run_service(FakeProtector(max_bytes=1000, hooks=[recorder])) as url:
        for headers, sent in [
            ({"Content-Length": 10**9}, b""),
            ({"Transfer-Encoding": "chunked"}, chunk),
        ]:
            with start_partial_post(url, headers | {"Content-Type": declared}, sent) as connection:
                response = connection.getresponse()
                assert (response.status, json.load(response)["error"]) == (413, "ImageTooLarge")
    assert recorder.event_names == ["error", "error"]


def test_a_file_of_exactly_the_limit_is_accepted_in_a_form_too(png):
    with run_service(FakeProtector(max_bytes=len(png))) as url:
        assert post_photo(url, png).ok and requests.post(f"{url}/v1/protect", files={"a": png}).ok
        assert requests.post(f"{url}/v1/protect", files={"a": png + b"0"}).status_code == 413


def test_a_full_queue_refuses_until_an_abandoned_upload_frees_its_slot(png):
    with run_service(max_in_flight=1, max_waiting=0) as url:
        with start_partial_post(url, {"Content-Length": 10}):
            wait_until(lambda: requests.get(f"{url}/readyz").status_code == 503)
            refused = post_photo(url, png)
            assert get_error(refused) == (503, "Overloaded") and refused.headers["Retry-After"]
            assert requests.get(f"{url}/healthz").ok
        wait_until(lambda: requests.get(f"{url}/readyz").ok)
        assert post_photo(url, png).ok


def test_a_stalled_upload_is_dropped(url, monkeypatch):
    monkeypatch.setattr(body, "READ_TIMEOUT_SECONDS", 0.1)
    with start_partial_post(url, {"Content-Length": 10}, b"12345") as connection:
        assert connection.getresponse().status == 408


def test_the_file_name_is_the_clients_within_a_bounded_header(url, png):
    start = b"--x\r\nContent-Disposition: form-data; name=a; %s\r\n\r\n"
    for parameter in (b"filename*=utf-8''%C3%A9.png", b'filename="=?utf-8?B?w6kucG5n?="'):
        form = start % parameter + png + b"\r\n--x--\r\n"
        response = post_photo(url, form, {"Content-Type": "multipart/form-data; boundary=x"})
        assert response.headers["Content-Disposition"].endswith("''%C3%A9.png")
    for name in ("写" * 1300, "写/" * 650 + "a", "😀.png"):
        disposition = post_photo(url, png, name=name).headers["Content-Disposition"]
        assert re.fullmatch(r".*''((%E5%86%99){83}|a|upload)\.png", disposition)


def test_each_of_many_callers_gets_its_own_photo(url):
    photos = [encode_image(make_portrait(20 + index, 20), "PNG") for index in range(16)]
    with ThreadPoolExecutor(16) as pool:
        outputs = pool.map(lambda photo: post_photo(url, photo).content, photos)
    assert all(map(is_flipped_once, photos, outputs))


@given(data=st.data())
@settings(max_examples=25)
def test_the_sizes_and_formats_that_openapi_allows_are_accepted(url, data):
    listed = requests.get(f"{url}/openapi.json").json()["paths"]["/v1/protect"]["post"]
    schemas = {item["name"]: item["schema"] for item in listed["parameters"]}
    requested = {
        name: data.draw(st.from_regex(schemas[name]["pattern"], fullmatch=True))
        for name in ("sizes", "format")
    }
    response = post_photo(url, encode_image(make_portrait(16, 12), "PNG"), **requested)
    assert response.ok or "Increase quality" in response.text, response.text


def test_openapi_describes_the_bodies_and_the_real_statuses(url):
    paths = requests.get(f"{url}/openapi.json").json()["paths"]
    assert "application/json" in paths["/metrics"]["get"]["responses"]["401"]["content"]
    operation = paths["/v1/protect"]["post"]
    assert {"200", "400", "401", "413", "415", "503"} < operation["responses"].keys()
    assert "multipart/form-data" in operation["requestBody"]["content"]
