import itertools
from dataclasses import replace
from types import SimpleNamespace

import pytest

from atfs_sdk import ProtectionFailed, Size, Skip
from atfs_sdk.photos.sizes import FULL_SIZE
from atfs_sdk.testing import FakeProtector
from tests.integrations.aws import InterceptingClient
from tests.support import decode_image, encode_image, make_portrait


def test_each_size_has_its_key_and_all_come_from_one_download(aws, png):
    fake, downloads = FakeProtector(), []
    sizes = [32, Size(10, 8, crop=True, format="WEBP", quality=80), Size(32, 32, format="PNG")]
    event = aws.put("a.png", png)
    aws.s3.meta.events.register("after-call.s3.GetObject", lambda **_: downloads.append(1))
    keys = ["out/a.png.32x32.png", "out/a.png.10x8-crop-q80.webp", "out/a.png.32x32.png"]
    for _ in range(2):
        outcome = aws.bind_handler(fake)(event, sizes=sizes)
        assert (outcome["output_key"], outcome["output_keys"]) == (keys[0], keys)
    assert len(downloads) == len(fake.calls) == 1 and aws.list_public_keys() == sorted(set(keys))
    assert [decode_image(aws.get(key)).size for key in keys[:2]] == [(32, 24), (10, 8)]
    assert aws.head(keys[1])["ContentType"] == "image/webp"


def test_other_sizes_stay_until_a_new_upload_or_a_redo(aws, png, jpeg):
    handle = aws.bind_handler(FakeProtector())
    for data, options, keys in [
        (png, {}, ["out/a"]),
        (png, {"sizes": [16, 32]}, ["out/a", "out/a.16x16.png", "out/a.32x32.png"]),
        (png, {"sizes": [32], "redo_outdated": True}, ["out/a.32x32.png"]),
        (jpeg, {"sizes": [None, 16]}, ["out/a", "out/a.16x16.jpg"]),
    ]:
        handle(aws.put("a", data), **options)
        assert aws.list_public_keys() == keys


def test_a_redo_without_sizes_reuses_the_recorded_sizes(aws, png):
    sizes = [
        32,
        Size(10, 8, crop=True, format="WEBP", quality=80),
        replace(FULL_SIZE, format="BMP"),
    ]
    event, new = aws.put("a", png), FakeProtector(max_side=60)
    keys = aws.bind_handler(FakeProtector())(event, sizes=sizes)["output_keys"]
    for reason in (None, "already protected"):
        outcome = aws.bind_handler(new)(event, redo_outdated=True)
        assert outcome["reason"] == reason and aws.list_public_keys() == sorted(keys)
        assert [o["fingerprint"] for o in outcome["outputs"]] == [new.warm_up().fingerprint] * 3


@pytest.mark.parametrize("history", ["recorded", "written by an earlier release"])
def test_an_older_worker_never_reverts_a_newer_output(aws, png, history):
    def get_widths(protector, **options):
        outcome = aws.bind_handler(protector)(event, **options)
        return [output["width"] for output in outcome["outputs"]]

    old, new, event = FakeProtector(max_side=20), FakeProtector(max_side=30), aws.put("a", png)
    assert get_widths(old) == [20]
    if history != "recorded":
        aws.delete(f"out/.atfs/fingerprints-1/1-{old.warm_up().fingerprint}")
    assert get_widths(new, redo_outdated=True) == get_widths(old, redo_outdated=True) == [30]
    assert get_widths(old, sizes=[None, 40]) == [30, 20]
    assert (
        get_widths(old, sizes=[40], redo_outdated=True) == [20] and len(aws.list_public_keys()) == 2
    )
    assert get_widths(old, redo_outdated=True, allow_downgrade=True) == [20, 20]
    assert get_widths(new, redo_outdated=True) == [20, 20]


def test_no_unprotected_size_stays_once_the_photo_is_protected(aws, png):
    skip, event = SimpleNamespace(should_protect=lambda _: Skip("opted out")), aws.put("a", png)
    for size in (8, 16):
        aws.bind_handler(FakeProtector(hooks=[skip]))(event, sizes=[size])
    assert len(aws.bind_handler(FakeProtector())(event)["removed_keys"]) == 2
    assert aws.list_public_keys() == ["out/a"]


def test_a_size_never_overwrites_anothers_output(aws, png):
    handle = aws.bind_handler(FakeProtector(), sizes=[None, 16])
    handle(aws.put("a.16x16.png", png))
    key = handle(aws.put("a", png))["output_keys"][1]
    assert [decode_image(aws.get(item)).width for item in ("out/a.16x16.png", key)] == [64, 16]


def test_the_original_outlives_a_crash_before_the_last_size(aws, png):
    def crash():
        raise ConnectionError

    options = {"sizes": [16, 32], "delete_originals": True}
    for call_index in itertools.count():
        key = f"{call_index}/a"
        event = aws.put(key, png)
        try:
            aws.handler(FakeProtector(), InterceptingClient(aws.s3, call_index, crash), **options)(
                event
            )
            break
        except ProtectionFailed:
            assert aws.keys(key) or len(aws.keys(f"out/{key}")) == 2
        outcome = aws.bind_handler(FakeProtector())(event, **options)
        assert outcome["output_keys"] == aws.keys(f"out/{key}") and not aws.keys(key)
    assert call_index >= 8


@pytest.mark.parametrize("delete_originals", [False, True])
def test_sizes_of_two_uploads_never_stay_mixed(aws, jpeg, delete_originals):
    options = {"sizes": [16, Size(32, 32, format="PNG")], "delete_originals": delete_originals}
    handle, newer = (
        aws.bind_handler(FakeProtector(), **options),
        encode_image(make_portrait(40, 40), "PNG"),
    )
    for call_index in itertools.count():
        key, arrived = f"{call_index}/a", []
        client = InterceptingClient(
            aws.s3,
            call_index,
            lambda: arrived.append(handle(aws.put(key, newer))),  # noqa: B023
        )
        aws.handler(FakeProtector(), client, **options)(aws.put(key, jpeg))
        if not arrived:
            break
        assert [decode_image(aws.get(item)).height for item in aws.keys(f"out/{key}")] == [16, 32]
    assert call_index >= 8
