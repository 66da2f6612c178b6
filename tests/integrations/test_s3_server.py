"""The S3 handler and the real protector, on SeaweedFS: an S3 server that is no mock."""

import pytest

from atfs_sdk import Protector
from atfs_sdk.integrations.s3 import S3Handler
from atfs_sdk.integrations.s3.bucket import SupersededError, call_conditionally
from benchmarks import seaweedfs
from tests.integrations.aws import Aws
from tests.support import compute_difference, decode_image, make_portrait

KEY = "in/a b+é.png"


@pytest.fixture(scope="module")
def endpoint():
    if not seaweedfs.find_executable():
        pytest.skip("needs SeaweedFS: run `make seaweedfs`")
    with seaweedfs.run_server() as (url, _):
        yield url


@pytest.fixture
def server(endpoint):
    return Aws(endpoint)


def test_the_server_enforces_the_conditions_that_the_handler_relies_on(server):
    server.put("a", b"first")
    target = {"Bucket": server.bucket, "Key": "a"}
    for method, condition in [
        (server.s3.put_object, {"IfNoneMatch": "*", "Body": b"second"}),
        (server.s3.put_object, {"IfMatch": '"0"', "Body": b"second"}),
        (server.s3.get_object, {"IfMatch": '"0"'}),
        (server.s3.delete_object, {"IfMatch": '"0"'}),
    ]:
        with pytest.raises(SupersededError):
            call_conditionally(method, **target, **condition)
    assert server.get("a") == b"first"


def test_an_upload_is_published_redone_and_removed(server, png):
    event = server.put(KEY, png, Metadata={"email": "a@example.com"}, CacheControl="max-age=9")
    handle = server.bind_handler(Protector(preset="fast", epsilon=4 / 255), sizes=[None, 16])
    assert [handle(event)["reason"] for _ in range(2)] == [None, "already protected"]
    keys = server.list_public_keys()
    assert keys == [f"out/{KEY}", f"out/{KEY}.16x16.png"]
    head = server.head(keys[0])
    assert head["CacheControl"] == "max-age=9" and "email" not in head["Metadata"]
    assert 0 < compute_difference(decode_image(server.get(keys[0])), make_portrait()).max() <= 4

    protector = Protector(preset="fast")
    handler = S3Handler(protector, server.output, server.s3, redo_outdated=True)
    outputs = handler.protect_object(server.bucket, KEY).outputs
    assert {output.key: output.fingerprint for output in outputs} == dict.fromkeys(
        keys, protector.warm_up().fingerprint
    )

    assert handler.remove(server.bucket, KEY).removed_keys == keys
    target = {"Bucket": server.bucket, "Key": KEY}
    server.s3.copy_object(**target, CopySource=target, MetadataDirective="REPLACE")
    assert handle(event)["status"] == "removed" and server.list_public_keys() == []


def test_outputs_follow_deletes_in_a_versioned_bucket(server, png):
    server.enable_versioning()
    handle = server.bind_handler(Protector(preset="fast"), follow_deletes=True)
    versions = []
    for _ in range(2):
        handle(server.put(KEY, png))
        versions.append(server.head(KEY)["VersionId"])
    for version in versions:
        assert server.list_public_keys() == [f"out/{KEY}"]
        handle(server.delete(KEY, VersionId=version))
    assert server.list_public_keys() == []


def test_in_place_replaces_an_upload_once(server, png):
    handle, event = (
        server.bind_handler(Protector(preset="fast"), in_place=True),
        server.put(KEY, png),
    )
    assert [handle(event)["reason"] for _ in range(2)] == [None, "already protected"]
    assert 0 < compute_difference(decode_image(server.get(KEY)), make_portrait()).max() <= 6
