import itertools
import json
from urllib.parse import quote_plus

import boto3
import pytest
from click.testing import CliRunner

from atfs_sdk import ConfigurationError, ProtectionFailed
from atfs_sdk.cli import main
from atfs_sdk.testing import FakeProtector
from tests.integrations.aws import InterceptingClient


@pytest.fixture
def handle(aws):
    return aws.bind_handler(FakeProtector())


@pytest.fixture
def follow(aws):
    return aws.bind_handler(FakeProtector(), follow_deletes=True)


def remove(aws, key, client=None):
    return aws.handler(FakeProtector(), client).remove(aws.bucket, key)


@pytest.mark.parametrize("versioned", [False, True])
def test_removed_content_stays_removed_and_other_content_is_published(
    aws, handle, png, jpeg, versioned
):
    if versioned:
        aws.enable_versioning()
    handle(aws.put("a.png", png))
    event = aws.put("a", png)
    keys = handle(event, sizes=[16, 32])["output_keys"]
    outcome = remove(aws, "a")
    assert (outcome.status, outcome.removed_keys) == ("removed", keys)
    assert handle(event, delete_originals=True)["status"] == "removed"
    assert aws.list_public_keys() == ["out/a.png"] and aws.get("a") == png
    assert handle(aws.put("a", png))["status"] == "removed"
    assert handle(aws.put("a", jpeg))["output_keys"] == ["out/a"]
    assert handle(event)["reason"] == "already protected"


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("change", [{"Metadata": {"a": "b"}}, {"StorageClass": "STANDARD_IA"}])
def test_a_removed_upload_stays_removed_when_a_copy_changes_its_etag(
    aws, handle, png, published, change
):
    target = {"Bucket": aws.bucket, "Key": "a"}
    upload = target | {"UploadId": aws.s3.create_multipart_upload(**target)["UploadId"]}
    part = {"PartNumber": 1, "ETag": aws.s3.upload_part(**upload, PartNumber=1, Body=png)["ETag"]}
    etag = aws.s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": [part]})["ETag"]
    if published:
        handle(aws.event("a"))
    remove(aws, "a")
    aws.s3.copy_object(**target, CopySource=target, MetadataDirective="REPLACE", **change)
    assert aws.head("a")["ETag"] != etag
    assert (
        handle(aws.event("a", "ObjectCreated:Copy"))["status"] == "removed"
        and not aws.list_public_keys()
    )


def test_outputs_are_found_after_their_original_is_deleted(aws, handle, png):
    event = aws.put("a", png)
    handle(event, delete_originals=True)
    assert remove(aws, "a").removed_keys == ["out/a"]
    assert handle(event)["status"] == "skipped" and aws.list_public_keys() == []
    assert handle(aws.put("a", png))["status"] == "removed"


def test_remove_never_deletes_an_upload(aws, png):
    aws.put("a", png), aws.put("out/b", png)
    with pytest.raises(ConfigurationError, match="never deletes an upload"):
        aws.handler(FakeProtector(), in_place=True).remove(aws.bucket, "a")
    for key in ("out/b", "", None):
        with pytest.raises(ConfigurationError):
            remove(aws, key)
    assert aws.keys() == ["a", "out/b"]


@pytest.mark.parametrize("delete_originals", [False, True])
def test_a_removal_wins_at_every_step_of_a_concurrent_job(aws, png, delete_originals):
    aws.enable_versioning()
    options = {"sizes": [16, 32], "delete_originals": delete_originals}
    for call_index in itertools.count():
        key, removed = f"{call_index}/a", []
        client = InterceptingClient(aws.s3, call_index, lambda: removed.append(remove(aws, key)))  # noqa: B023
        aws.handler(FakeProtector(), client, **options)(aws.put(key, png))
        if not removed:
            break
        assert aws.keys(f"out/{key}") == []
    assert call_index >= 8


def test_a_removal_wins_over_a_job_at_each_of_its_own_steps_and_survives_a_crash(aws, handle, png):
    def work_then_crash():
        handle(event)
        raise ConnectionError

    aws.enable_versioning()
    for call_index in itertools.count():
        key = f"{call_index}/a"
        event = aws.put(key, png)
        remove(aws, key, InterceptingClient(aws.s3, call_index, lambda: handle(event)))  # noqa: B023
        assert aws.list_public_keys() == []
        event = aws.put(key, png + b"other content")
        try:
            remove(aws, key, InterceptingClient(aws.s3, call_index, work_then_crash))
            break
        except ProtectionFailed:
            assert remove(aws, key).status == "removed" and aws.list_public_keys() == []
    assert call_index >= 6


def test_the_remove_command(aws, handle, png):
    def run_remove(key, *options):
        arguments = [f"s3://{aws.bucket}/{key}", "-o", aws.output, "--strip-prefix", "in/"]
        return CliRunner().invoke(main, ["remove", *arguments, *options])

    event = aws.put("in/a b", png)
    handle(event, strip_prefix="in/", sizes=[16])
    assert run_remove("in/a b", "--in-place").exit_code == 2
    assert run_remove("in/typo").exit_code == 1
    assert f"delete '{aws.output}a b.16x16.png'" in run_remove("in/a b", "--dry-run").stdout
    for wrong_option in [["-o", f"s3://{aws.bucket}/typo/"], ["--strip-prefix", ""]] * 2:
        result = run_remove("in/a b", *wrong_option)
        assert result.exit_code == 1 and "check --output and --strip-prefix" in result.stderr
    result = run_remove("in/a b")
    assert (result.exit_code, result.stdout) == (0, f"Removed {aws.output}a b.16x16.png\n")
    result = run_remove("in/a b", "--json")
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (0, "removed")
    assert [run_remove("in/a b", "--undo").exit_code for _ in range(2)] == [0, 1]
    assert handle(event, strip_prefix="in/")["status"] == "protected"


def wrap_in_eventbridge(event, encode=False):
    (record,) = event["Records"]
    family, action = record["eventName"].split(":")
    details = record["s3"]["object"]
    detail = {
        "bucket": record["s3"]["bucket"],
        "object": {"key": details["key"] if encode else details["key"].replace("+", " ")},
        "reason": "DeleteObject" if family == "ObjectRemoved" else "Lifecycle Expiration",
        "deletion-type": "Permanently Deleted" if action == "Delete" else "Delete Marker Created",
    }
    detail["object"] |= {"sequencer": details["sequencer"]}
    detail["object"] |= {"version-id": details["versionId"]} if details["versionId"] else {}
    return {"source": "aws.s3", "detail-type": "Object Deleted", "detail": detail}


@pytest.fixture(params=["notification", "eventbridge", "eventbridge, encoded"])
def wrap_event(request):
    """A delete event in each shape."""
    if request.param == "notification":
        return lambda event: event
    return lambda event: wrap_in_eventbridge(event, "encoded" in request.param)


@pytest.mark.parametrize("versioned", [False, True])
def test_a_delete_is_followed_only_on_request(aws, handle, follow, wrap_event, png, versioned):
    if versioned:
        aws.enable_versioning()
    keys = handle(aws.put("a b", png), sizes=[16, 32])["output_keys"]
    event = wrap_event(aws.delete("a b"))
    outcome = handle(event)
    assert (
        "still public" in outcome["reason"]
        and outcome["output_keys"] == aws.list_public_keys() == keys
    )
    outcome = follow(event)
    assert (outcome["status"], outcome["removed_keys"]) == ("removed", keys)
    assert aws.list_public_keys() == []
    assert follow(event)["reason"] == "no longer exists"


@pytest.mark.parametrize("action", ["Delete", "DeleteMarkerCreated"])
def test_an_expiry_removes_no_output(aws, follow, wrap_event, png, action):
    created = aws.put("a b", png)
    follow(created)
    aws.delete("a b")
    expired = wrap_event(aws.event("a b", f"LifecycleExpiration:{action}", None))
    assert follow(expired)["output_keys"] == follow(created)["output_keys"] == ["out/a b"]


def test_a_purged_old_version_removes_no_output(aws, follow, wrap_event, png, jpeg):
    aws.enable_versioning()
    versions = []
    for data in (jpeg, jpeg, png):
        follow(aws.put("a b", data))
        versions.append(aws.head("a b")["VersionId"])
    follow(wrap_event(aws.delete("a b", VersionId=versions[0])))
    follow(wrap_event(aws.delete("a b", VersionId=versions[1])))
    assert aws.head("out/a b")["ContentType"] == "image/png"


@pytest.mark.parametrize(
    "steps",
    [
        "put put purge-oldest purge-oldest",
        "put put purge-newest purge-newest",
        "put delete put purge-newest",
        "put delete put put purge-oldest purge-oldest purge-newest",
    ],
)
def test_outputs_follow_the_current_state_of_a_versioned_key(aws, follow, png, steps):
    aws.enable_versioning()
    versions = []
    for step in steps.split():
        if step == "put":
            follow(aws.put("a", png))
            versions.append(aws.head("a")["VersionId"])
        elif step == "delete":
            follow(aws.delete("a"))
        else:
            follow(aws.delete("a", VersionId=versions.pop(0 if step == "purge-oldest" else -1)))
        assert aws.list_public_keys() == [f"out/{key}" for key in aws.keys("a")]
    assert aws.list_public_keys() == []


def test_purging_the_newest_version_is_followed(aws, follow, wrap_event, png, jpeg):
    aws.enable_versioning()
    follow(aws.put("a b", jpeg)), follow(aws.put("a b", png))
    follow(wrap_event(aws.delete("a b", VersionId=aws.head("a b")["VersionId"])))
    assert aws.head("out/a b")["ContentType"] == "image/jpeg"
    follow(wrap_event(aws.delete("a b", VersionId=aws.head("a b")["VersionId"])))
    assert aws.list_public_keys() == []


def test_a_late_delete_removes_no_output(aws, follow, wrap_event, png, jpeg):
    follow(aws.put("a b", jpeg))
    late = wrap_event(aws.delete("a b", sequencer="0A1C"))
    aws.put("a b", png)
    follow(aws.event("a b", sequencer="0A1D")), follow(late)
    aws.delete("a b")  # as an expiry would
    assert follow(late)["output_keys"] == aws.list_public_keys() == ["out/a b"]


def test_a_delete_with_a_real_plus_leaves_the_key_with_a_space(aws, follow, png):
    follow(aws.put("a b", png)), follow(aws.put("a+b", png))
    aws.delete("a b")  # as an expiry would
    event = wrap_in_eventbridge(aws.delete("a+b"))
    event["detail"]["object"]["key"] = "a+b"
    assert quote_plus("a b") == "a+b" and follow(event)["removed_keys"] == ["out/a+b"]
    assert aws.list_public_keys() == ["out/a b"]


@pytest.mark.parametrize(("length", "status"), [(99, "refused"), (0, "skipped")])
def test_a_replacement_that_gives_no_output_is_followed(aws, handle, follow, png, length, status):
    handle(aws.put("a", png))
    event = aws.put("a", png[:length])
    assert handle(event)["output_keys"] == aws.list_public_keys() == ["out/a"]
    outcome = follow(event)
    assert (outcome["status"], outcome["removed_keys"], aws.list_public_keys()) == (
        status,
        ["out/a"],
        [],
    )


def test_an_upload_that_was_only_archived_keeps_its_outputs(aws, follow, png):
    follow(aws.put("a", png))
    outcome = follow(aws.put("a", png, StorageClass="GLACIER", Tagging="cold=1"), sizes=[16])
    assert outcome["status"] == "refused" and aws.list_public_keys() == ["out/a"]


def test_a_delete_wins_at_every_step_of_a_concurrent_job(aws, follow, png):
    for call_index in itertools.count():
        key, deleted = f"{call_index}/a", []
        client = InterceptingClient(
            aws.s3,
            call_index,
            lambda: deleted.append(follow(aws.delete(key))),  # noqa: B023
        )
        aws.handler(FakeProtector(), client, follow_deletes=True)(aws.put(key, png))
        if not deleted:
            break
        assert aws.keys(f"out/{key}") == []
    assert call_index >= 8


@pytest.mark.parametrize("write_index", [0, 1])
def test_a_delete_wins_over_a_job_that_crashes_after_its_write(aws, follow, png, write_index):
    def delete_upload(params, **_):
        if params["Key"].startswith("out/a") and next(write_indices) == write_index:
            follow(aws.delete("a", sequencer="0A1C"))
            client.meta.events.register("after-call.s3.PutObject", crash)

    def crash(**_):
        raise ConnectionError

    client, write_indices, event = boto3.client("s3"), itertools.count(), aws.put("a", png)
    client.meta.events.register("provide-client-params.s3.PutObject", delete_upload)
    with pytest.raises(ProtectionFailed):
        aws.handler(FakeProtector(), client, follow_deletes=True, sizes=[16, 32])(event)
    assert len(aws.list_public_keys()) == 1
    assert follow(event, sizes=[16, 32])["status"] == "removed" and aws.list_public_keys() == []

    aws.put("a", png)
    follow(newer_event := aws.event("a", sequencer="0A1D"))
    aws.delete("a")  # as an expiry would
    assert follow(newer_event)["output_keys"] == aws.list_public_keys() == ["out/a"]


def test_a_new_upload_wins_at_every_step_of_a_concurrent_delete(aws, follow, png):
    for call_index in itertools.count():
        key, arrived = f"{call_index}/a", []
        follow(aws.put(key, png))
        client = InterceptingClient(
            aws.s3,
            call_index,
            lambda: arrived.append(follow(aws.put(key, png))),  # noqa: B023
        )
        aws.handler(FakeProtector(), client, follow_deletes=True)(aws.delete(key))
        if not arrived:
            break
        assert aws.keys(f"out/{key}") == [f"out/{key}"]
    assert call_index >= 4
