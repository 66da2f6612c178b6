import gzip
import itertools
import json
from base64 import b64encode
from datetime import UTC, datetime

import boto3
import pytest
from botocore.exceptions import ClientError
from compression import zstd
from PIL import Image

from atfs_sdk import ProtectionFailed, RemoteProtector, Size, Skip
from atfs_sdk.integrations.s3 import S3Handler
from atfs_sdk.testing import FakeProtector
from tests.integrations.aws import InterceptingClient
from tests.service.servers import run_service
from tests.support import decode_image, encode_image, is_flipped_once, make_portrait

GIF = encode_image(make_portrait(), "GIF")
JPEG = encode_image(make_portrait(), "JPEG")


def create_svg(last_element):
    """An SVG whose last element lies past the part that is downloaded to identify a file."""
    paths = "".join(f'<path d="M{index**5} 0h1"/>' for index in range(9000))
    return f'<svg xmlns="http://www.w3.org/2000/svg">{paths}{last_element}</svg>'.encode()


@pytest.fixture
def fake():
    return FakeProtector(max_bytes=100_000)


@pytest.fixture
def handle(aws, fake):
    return aws.bind_handler(fake)


def test_its_own_outputs_are_ignored_and_a_photo_put_among_them_is_not(aws, handle, fake, png):
    handle(aws.put("a", png))
    assert handle(aws.event("out/a"))["status"] == "skipped"
    assert handle(aws.put("out/b", png))["status"] == "refused"
    assert aws.keys() == ["a", "out/a", "out/b"] and len(fake.calls) == 1


@pytest.mark.parametrize("order", [["a", "a.png"], ["a.png", "a"]])
def test_one_source_never_overwrites_anothers_output(aws, handle, fake, order):
    files = {
        "a": encode_image(make_portrait(20, 20), "GIF"),
        "a.png": encode_image(make_portrait(30, 30), "PNG"),
    }
    keys = {key: handle(aws.put(key, files[key]))["output_key"] for key in order * 2}
    assert [decode_image(aws.get(keys[key])).width for key in files] == [20, 30]
    assert len(aws.keys("out/")) == len(fake.calls) == 2


def test_repeated_and_late_events_leave_one_copy_of_the_newest(aws, handle, fake, png):
    old = aws.put("a", GIF)
    handle(old)
    new = aws.put("a", png)
    assert {handle(event)["output_key"] for event in (old, new, old)} == {"out/a"}
    assert (
        aws.keys("out/") == ["out/a"]
        and is_flipped_once(png, aws.get("out/a"))
        and len(fake.calls) == 2
    )


MODES = [{}, {"delete_originals": True}, {"in_place": True}]


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize(
    "older", [GIF, encode_image(make_portrait(9, 9), "PNG")], ids=["other name", "same name"]
)
def test_a_newer_upload_wins_whenever_it_arrives(aws, handle, fake, png, mode, older):
    for call_index in itertools.count():
        key, arrived = f"{call_index}/a", []
        client = InterceptingClient(
            aws.s3,
            call_index,
            lambda: arrived.append(handle(aws.put(key, png), **mode)),  # noqa: B023
        )
        output = None if mode.get("in_place") else aws.output
        S3Handler(fake, output, client, secret="key", **mode)(aws.put(key, older))
        if not arrived:
            break
        (result,) = aws.keys(f"out/{key}" if output else key)
        assert is_flipped_once(png, aws.get(result))
    assert call_index >= 3


@pytest.mark.parametrize("mode", MODES[1:], ids=str)
def test_a_crash_at_any_point_loses_no_photo_and_a_retry_finishes(aws, handle, fake, png, mode):
    def crash():
        raise ConnectionError

    aws.enable_versioning()
    mode = mode | {"purge_versions": True}
    for call_index in itertools.count():
        key, output = f"{call_index}/a", None if mode.get("in_place") else aws.output
        event = aws.put(key, png)
        try:
            S3Handler(
                fake, output, InterceptingClient(aws.s3, call_index, crash), secret="key", **mode
            )(event)
            break
        except ProtectionFailed:
            outcome = handle(event, **mode)
        assert outcome["status"] == "protected" and is_flipped_once(
            png, aws.get(outcome["output_key"])
        )
        assert len(aws.list_versions(key) + aws.list_versions(f"out/{key}")) == 1
    assert call_index >= 4


def test_versions_are_kept_unless_purging_is_asked_for(aws, handle, png):
    aws.enable_versioning()
    handle(aws.put("a", png), delete_originals=True)
    assert aws.keys() == ["out/a"] and len(aws.list_versions("a")) == 1


def test_in_place_never_renames_and_trusts_only_the_seal(aws, handle, fake, png):
    event = aws.put("a.gif", GIF)
    assert [handle(event, in_place=True)["status"] for _ in range(2)] == ["protected"] * 2
    head = aws.head("a.gif")
    assert (aws.keys(), head["ContentType"], len(fake.calls)) == (["a.gif"], "image/png", 1)
    handle(aws.put("a.gif", png, Metadata=head["Metadata"]), in_place=True)
    assert is_flipped_once(png, aws.get("a.gif"))


def test_in_place_does_not_restore_a_deleted_photo(aws, fake, png):
    client = InterceptingClient(aws.s3, 2, lambda: aws.s3.delete_object(Bucket=aws.bucket, Key="a"))
    response = S3Handler(fake, client=client, in_place=True, secret="key")(aws.put("a", png))
    assert response["outcomes"][0]["reason"] == "no longer exists" and aws.keys() == []


def test_a_conflict_is_read_again_and_a_denial_is_retried(aws, fake, png):
    def run(code):
        def fail():
            raise ClientError({"Error": {"Code": code}}, "PutObject")

        client = InterceptingClient(aws.s3, 2, fail)
        return S3Handler(fake, client=client, in_place=True, secret="key")(aws.put(code, png))

    assert run("ConditionalRequestConflict")["outcomes"][0]["status"] == "protected"
    with pytest.raises(ProtectionFailed, match="AccessDenied"):
        run("AccessDenied")


def test_other_files_are_copied_only_on_request(aws, handle):
    event = aws.put("a.pdf", b"%PDF" + bytes(200_000), ContentType="application/pdf")
    assert handle(event, delete_originals=True)["status"] == "skipped" and aws.keys() == ["a.pdf"]
    assert handle(event, other_files="refuse")["status"] == "refused"
    assert handle(event, copy_other_files=True)["output_key"] == "out/a.pdf"
    assert (
        aws.get("out/a.pdf") == aws.get("a.pdf")
        and aws.head("out/a.pdf")["ContentType"] == "application/pdf"
    )


def test_a_photo_that_cannot_be_protected_is_neither_copied_nor_deleted(aws, handle, png):
    for cause, data, options in [
        ("truncated", png[:99], {}),
        ("over the limit", png + bytes(200_000), {}),
        ("compressed with gzip", gzip.compress(png), {"ContentEncoding": "gzip"}),
        ("archived", png, {"StorageClass": "GLACIER"}),
    ]:
        outcome = handle(
            aws.put("a", data, **options), copy_other_files=True, delete_originals=True
        )
        assert outcome["status"] == "refused" and cause in outcome["reason"] and aws.keys() == ["a"]


def test_the_outcome_comes_after_the_write_and_at_least_once(aws, handle, fake, png):
    observed, event = [], aws.put("a", png)
    etag = aws.head("a")["ETag"].strip('"')
    with pytest.raises(ProtectionFailed):
        handle(event, delete_originals=True, on_outcome=lambda _: 1 / 0)
    handle(
        event,
        on_outcome=lambda outcome: observed.append((outcome.status, outcome.etag, aws.keys())),
    )
    assert observed == [("protected", etag, ["out/a"])] and len(fake.calls) == 1


@pytest.mark.parametrize(
    ("key", "data", "options"),
    [
        ("a", encode_image(make_portrait(), "TGA"), {}),
        ("a", encode_image(make_portrait(), "PCX"), {}),
        ("a", b"\xef\xbb\xbf" + encode_image(make_portrait(), "JPEG"), {}),
        ("a.JPG", b"anything", {}),
        ("a", b"anything", {"ContentType": "image/x-new"}),
        ("a", gzip.compress(encode_image(make_portrait(), "TGA")), {"ContentEncoding": "gzip"}),
        ("a.png", b"\x1b\x00", {"ContentEncoding": "br", "ContentType": "text/plain"}),
        ("a", zstd.compress(JPEG), {"ContentEncoding": "zstd", "ContentType": "text/plain"}),
        ("a", zstd.compress(gzip.compress(JPEG)), {"ContentType": "text/plain"}),
        (
            "a.svg",
            create_svg(f'<image href="data:image/jpeg;base64,{b64encode(JPEG).decode()}"/>'),
            {},
        ),
    ],
    ids=range(10),
)
def test_whatever_suggests_an_image_is_never_copied_as_another_file(
    aws, handle, key, data, options
):
    outcome = handle(aws.put(key, data, **options), copy_other_files=True)
    assert outcome["status"] in ("protected", "refused")
    assert data not in map(aws.get, aws.list_public_keys())


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd.compress])
def test_an_svg_without_a_raster_image_is_still_copied(aws, handle, compress):
    event = aws.put("a.svg", compress(create_svg("")), ContentType="image/svg+xml")
    assert handle(event, copy_other_files=True)["output_key"] == "out/a.svg"


def test_a_compressed_script_is_still_copied(aws, handle):
    event = aws.put("a.js", b"\x1b\x00", ContentEncoding="br", ContentType="text/javascript")
    assert handle(event, copy_other_files=True)["output_key"] == "out/a.js"
    assert aws.head("out/a.js")["ContentEncoding"] == "br"


class OptOut:
    def should_protect(self, upload):
        choices = upload.context["metadata"] | upload.context["tags"]
        return Skip("opted out") if choices.get("protect") == "no" else None


def create_photo_with_gps():
    exif = Image.Exif()
    exif.get_ifd(0x8825)[1] = "N"
    return encode_image(make_portrait(), "PNG", exif=exif)


@pytest.mark.parametrize("choice", [{"Metadata": {"protect": "no"}}, {"Tagging": "protect=no"}])
def test_a_skipped_photo_is_cleaned_but_not_sealed_and_keeps_its_original(aws, choice):
    handle = aws.bind_handler(FakeProtector(hooks=[OptOut()], max_side=32), purge_versions=True)
    aws.enable_versioning()
    event = aws.put("a", create_photo_with_gps(), **choice)
    for _ in range(2):
        outcome = handle(event, delete_originals=True)
        assert (outcome["status"], outcome["reason"]) == ("skipped", "opted out")
        assert aws.get("a") == create_photo_with_gps() and len(aws.list_versions("a")) == 1
    output = aws.get("out/a")
    assert decode_image(output).width == 32 and 0x8825 not in decode_image(output).getexif()
    assert output == FakeProtector(max_side=32).clean_file(create_photo_with_gps()).data
    aws.delete("a")
    handle(event, delete_originals=True)
    assert len(aws.list_versions("a")) == 1


OPT_OUT = {"Metadata": {"protect": "no"}}


@pytest.mark.parametrize("location", ["", "private/"])
def test_in_place_cleans_a_skipped_photo_and_stores_its_original(aws, location):
    originals = f"s3://{aws.bucket}/{location}" if location else None
    handle = aws.bind_handler(FakeProtector(hooks=[OptOut()]), in_place=True, originals=originals)
    aws.enable_versioning()
    event = aws.put("a", create_photo_with_gps(), **OPT_OUT)
    outcome = handle(event)
    assert (outcome["status"], outcome["reason"]) == ("skipped", "opted out")
    assert 0x8825 not in decode_image(aws.get("a")).getexif()
    (stored_key,) = aws.keys(f"{location}.atfs/originals-1/")
    assert aws.get(stored_key) == create_photo_with_gps() and stored_key in outcome["notes"][0]
    before = aws.take_snapshot()
    assert handle(event) == outcome
    assert handle(aws.event(stored_key))["status"] == "skipped" and aws.take_snapshot() == before
    handle(aws.delete("a"))
    assert aws.keys() == []


def test_in_place_protects_from_the_stored_original_once_the_hook_allows(aws, png):
    handle, target = (
        aws.bind_handler(FakeProtector(hooks=[OptOut()]), in_place=True),
        {"Bucket": aws.bucket, "Key": "a"},
    )
    event = aws.put("a", png)
    for choice, status in [("no", "skipped"), ("yes", "protected")] * 2:
        metadata = {"MetadataDirective": "REPLACE", "Metadata": {"protect": choice}}
        aws.s3.copy_object(**target, CopySource=target, **metadata)
        assert handle(event)["status"] == status
    assert aws.keys() == ["a"] and is_flipped_once(png, aws.get("a"))


def test_in_place_protects_an_upload_that_imitates_a_stored_original(aws, handle, png):
    key = f".atfs/originals-1/{'0' * 32}/{'0' * 64}"
    assert handle(aws.put(key, png), in_place=True)["status"] == "protected"


def test_a_crash_while_cleaning_in_place_loses_no_original(aws):
    def crash():
        raise ConnectionError

    protector = FakeProtector(hooks=[OptOut()])
    for index in itertools.count():
        event = aws.put("a", create_photo_with_gps(), **OPT_OUT)
        try:
            aws.handler(protector, InterceptingClient(aws.s3, index, crash), in_place=True)(event)
            break
        except ProtectionFailed:
            aws.handler(protector, in_place=True)(event)
        assert [data == create_photo_with_gps() for data in map(aws.get, aws.keys())] == [
            True,
            False,
        ]
        aws.handler(protector, in_place=True)(aws.delete("a"))
    assert index >= 5


def test_a_crash_after_a_superseded_write_leaves_only_the_newer_upload(aws, fake, png):
    """The older upload's output lands after the newer upload was published and deleted."""

    def publish_newer(params, **_):
        if params["Key"].endswith(".jpg"):
            other_handler(aws.put("a", png))
            client.meta.events.register("after-call.s3.PutObject", crash)

    def crash(**_):
        raise ConnectionError

    def set_same_second(parsed, **_):
        parsed["LastModified"] = datetime(2027, 1, 1, tzinfo=UTC)

    options = {"sizes": [16], "delete_originals": True}
    client = boto3.client("s3")
    other_handler, event = aws.handler(fake, **options), aws.put("a", JPEG)
    client.meta.events.register("provide-client-params.s3.PutObject", publish_newer)
    for each_client in (client, aws.s3):
        each_client.meta.events.register("after-call.s3.HeadObject", set_same_second)
    with pytest.raises(ProtectionFailed):
        aws.handler(fake, client, **options)(event)
    assert aws.keys() == ["out/a.16x16.jpg", "out/a.16x16.png"]
    other_handler(event)
    assert aws.keys() == ["out/a.16x16.png"]


@pytest.mark.parametrize("mode", [{"sizes": [None, 16]}, {"in_place": True}], ids=str)
def test_an_outcome_has_each_outputs_dimensions_fingerprint_and_report(
    aws, handle, fake, png, mode
):
    event, fingerprint = aws.put("a", png), fake.warm_up().fingerprint
    first, repeated = (json.loads(json.dumps(handle(event, **mode)))["outputs"] for _ in range(2))
    expected = [(64, 48, fingerprint), (16, 12, fingerprint)][: len(first)]
    for outputs in (first, repeated):
        assert [(o["width"], o["height"], o["fingerprint"]) for o in outputs] == expected
    assert first[0]["report"]["largest_change"] == 4 and repeated[0]["report"] is None


@pytest.mark.parametrize(
    ("options", "upload"),
    [
        ({"sizes": [16, Size(8, 8, format="WEBP")], "delete_originals": True}, {}),
        ({"redo_outdated": True}, {}),
        ({}, OPT_OUT),
        ({"in_place": True}, {}),
        ({"in_place": True}, OPT_OUT),
        ({"follow_deletes": True}, {"Body": GIF[:50]}),
        ({"copy_other_files": True}, {"Body": b"text"}),
    ],
    ids=range(7),
)
def test_a_dry_run_predicts_every_write_and_delete(aws, recorder, options, upload):
    aws.enable_versioning()
    aws.handler(FakeProtector(max_side=32), sizes=[24])(aws.put("a", JPEG))
    aws.s3.put_object(Bucket=aws.bucket, Key="a", **{"Body": GIF} | upload)
    handler = aws.handler(FakeProtector(hooks=[OptOut(), recorder]), **options)
    steps = [(handler.preview_object, handler.protect_object)]
    steps += [] if "in_place" in options else [(handler.preview_removal, handler.remove)]
    for preview, run in steps:
        before, event_count = aws.take_snapshot(), len(recorder.events)
        plan = preview(aws.bucket, "a")
        assert aws.take_snapshot() == before and len(recorder.events) == event_count
        outcome, after = run(aws.bucket, "a"), aws.take_snapshot()
        assert set(plan.writes) == {url for url, _ in after.items() - before.items()}
        assert set(plan.deletes) == before.keys() - after.keys() and before != after
        assert (plan.outcome.status, plan.outcome.output_keys) == (
            outcome.status,
            outcome.output_keys,
        )


def test_the_same_bytes_with_another_choice_are_decided_again(aws, png):
    handle = aws.bind_handler(FakeProtector(hooks=[OptOut()]))
    for choice, status in [("yes", "protected"), ("no", "skipped"), ("yes", "protected")]:
        assert handle(aws.put("a", png, Metadata={"protect": choice}))["status"] == status
        assert is_flipped_once(png, aws.get("out/a")) == (status == "protected")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP"])
def test_in_place_never_reprocesses_its_own_output(aws, format):
    fake = FakeProtector(max_side=32, quality=70, mark_no_ai_training=True)
    event = aws.put("a", encode_image(make_portrait(), format))
    reasons = [aws.bind_handler(fake)(event, in_place=True)["reason"] for _ in range(2)]
    assert reasons == [None, "already protected"]


@pytest.mark.parametrize("key", ["é" * 509, "a" * 1024, ".atfs/removed-1/a"], ids=range(3))
def test_a_key_that_the_output_cannot_have_is_refused(aws, handle, key):
    assert handle(aws.put(key, GIF))["status"] == "refused" and aws.keys("out/") == []


def test_a_directory_placeholder_is_skipped(aws, fake):
    handler = S3Handler(fake, f"s3://{aws.create_bucket()}", aws.s3, strip_prefix="in/")
    assert handler(aws.put("in/", b""))["outcomes"][0]["reason"] == "not a photo"


def test_a_remote_protector_can_replace_the_local_one(aws, png):
    with run_service(FakeProtector()) as url:
        handle = aws.bind_handler(RemoteProtector(url), sizes=[None, 16], redo_outdated=True)
        event = aws.put("a", png)
        assert [handle(event)["reason"] for _ in range(2)] == [None, "already protected"]
    assert (
        is_flipped_once(png, aws.get("out/a"))
        and decode_image(aws.get("out/a.16x16.png")).width == 16
    )
    with pytest.raises(ProtectionFailed):
        aws.bind_handler(RemoteProtector(url, retries=0))(aws.put("b", png), copy_other_files=True)
    assert aws.keys("out/b") == []
