"""What an output inherits from its upload, on a client that enforces S3's own rules."""

from datetime import UTC, datetime, timedelta
from email.header import decode_header
from email.policy import HTTP

import pytest
from botocore.exceptions import ClientError

from atfs_sdk.integrations.s3.headers import append_extension, encode_metadata, get_user_metadata
from atfs_sdk.testing import FakeProtector
from tests.support import encode_image, is_flipped_once, make_portrait

GIF = encode_image(make_portrait(), "GIF")
MODES = [{}, {"in_place": True}]


@pytest.fixture
def handle(aws):
    return aws.bind_handler(FakeProtector())


def patch_response(aws, operation="HeadObject", **fields):
    """Add response fields that S3 can return, but that a PUT cannot set directly."""

    def add(parsed, **_):
        if "Error" not in parsed and "atfs" not in parsed.get("Metadata", {}):
            parsed.update(fields)

    aws.s3.meta.events.register(f"after-call.s3.{operation}", add)


def record_puts(aws):
    sent = []
    aws.s3.meta.events.register(
        "before-parameter-build.s3.PutObject", lambda params, **_: sent.append(params)
    )
    return sent


@pytest.mark.parametrize("data", [GIF, b"%PDF"], ids=["photo", "other file"])
def test_metadata_and_tags_are_not_copied_by_default(aws, handle, data):
    event = aws.put("a", data, Metadata={"uploader-email": "a@example.com"}, Tagging="user=7")
    key = handle(event, copy_other_files=True)["output_key"]
    assert aws.head(key)["Metadata"].keys() == {"atfs", "atfs-output"}
    assert aws.s3.get_object_tagging(Bucket=aws.bucket, Key=key)["TagSet"] == []


def test_headers_encryption_and_listed_metadata_and_tags_are_kept(aws, handle):
    inherited = {
        "CacheControl": "max-age=9",
        "ContentLanguage": "sv",
        "StorageClass": "STANDARD_IA",
    }
    inherited |= {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "my-key"}
    extra = {
        "Metadata": {"user": "7", "ip": "x"},
        "Tagging": "a=b%20c%2Bd&ip=x",
        "ContentType": "text/html",
    }
    extra |= {"WebsiteRedirectLocation": "/x", "ContentDisposition": 'inline; filename="a.gif"'}
    event = aws.put("in/a.gif", GIF, **inherited, **extra)
    listed = {"copy_metadata": ["X-Amz-Meta-User"], "copy_tags": ["a"]}
    assert handle(event, strip_prefix="in/", **listed)["output_key"] == "out/a.gif.png"
    head = aws.head("out/a.gif.png")
    assert inherited.items() <= head.items() and head["Metadata"]["user"] == "7"
    assert "ip" not in head["Metadata"]
    assert head["ContentType"] == "image/png" and "WebsiteRedirectLocation" not in head
    assert head["ContentDisposition"] == 'inline; filename="a.gif.png"'
    tags = aws.s3.get_object_tagging(Bucket=aws.bucket, Key="out/a.gif.png")["TagSet"]
    assert tags == [{"Key": "a", "Value": "b c+d"}]


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("archive", ["GLACIER", "DEEP_ARCHIVE"])
def test_a_restored_photos_output_can_be_read(aws, handle, png, archive, mode):
    event = aws.put("a", png, StorageClass=archive)
    aws.s3.restore_object(Bucket=aws.bucket, Key="a", RestoreRequest={"Days": 1})
    assert is_flipped_once(png, aws.get(handle(event, **mode)["output_key"]))


def test_the_output_buckets_default_encryption_applies(aws, handle, png):
    event, sent = aws.put("a", png), record_puts(aws)
    assert aws.head("a")["ServerSideEncryption"] == "AES256"
    handle(event)
    assert sent and not any("ServerSideEncryption" in put for put in sent)


@pytest.mark.parametrize("days", [-1, 1])
def test_only_a_lock_that_is_active_is_copied(aws, handle, png, days):
    aws.bucket = aws.create_bucket(ObjectLockEnabledForBucket=True)
    event, sent = aws.put("a", png), record_puts(aws)
    until = datetime.now(UTC) + timedelta(days)
    patch_response(aws, ObjectLockMode="GOVERNANCE", ObjectLockRetainUntilDate=until)
    assert handle(event, in_place=True)["status"] == "protected"
    assert ("ObjectLockMode" in sent[0]) == (days > 0)


def test_tags_that_only_aws_may_set_are_omitted(aws, handle, png):
    patch_response(aws, "GetObjectTagging", TagSet=[{"Key": "aws:source", "Value": "x"}])
    assert handle(aws.put("a", png), copy_tags=["aws:source"])["status"] == "protected"


def test_a_file_too_large_for_one_copy_is_refused(aws, handle):
    patch_response(aws, ContentLength=6 * 2**30)
    assert "5 GB" in handle(aws.put("film", b"text"), copy_other_files=True)["reason"]


def parse_file_name(disposition):
    return HTTP.header_factory("Content-Disposition", disposition).params["filename"]


def test_text_that_is_not_ascii_is_encoded_once(aws, handle, png):
    disposition = {"ContentDisposition": 'attachment; filename="Åsa 写真"'}
    handle(aws.put("a", png, **disposition)), handle(aws.put("b", GIF, **disposition))
    assert aws.head("out/a")["ContentDisposition"] == aws.head("a")["ContentDisposition"]
    assert parse_file_name(aws.head("out/b.png")["ContentDisposition"]) == "Åsa 写真.png"
    head = {"Metadata": {"by": "Åsa".encode().decode("latin-1")}}
    metadata = encode_metadata(get_user_metadata(head))
    assert decode_header(metadata["by"]) == [("Åsa".encode(), "utf-8")]


@pytest.mark.parametrize(
    ("parameters", "name"),
    [
        ("FILENAME=a.gif", "a.gif"),
        (r'filename="a;\"b\".gif"', 'a;"b".gif'),
        ("filename*=UTF-8''%C3%A5.gif; filename=a.gif", "å.gif"),
        ("filename*=UTF-8''a%0D%0AX:%20y", "aX: y"),
        ("filename*=no-such-set''a.gif", "a.gif"),
        ("filename*0=a; filename*=b", "a"),
    ],
)
def test_a_file_name_takes_the_new_extension(parameters, name):
    assert parse_file_name(append_extension(f"attachment; {parameters}", ".png")) == f"{name}.png"


@pytest.mark.parametrize("disposition", ["inline", "", ";;", "attachment; name=a"])
def test_a_disposition_without_a_readable_name_is_unchanged(disposition):
    assert append_extension(disposition, ".png") == disposition


def test_full_metadata_is_neither_an_error_nor_lost(aws, handle, png):
    metadata = {"user": "7", "essay": "x" * 2030}
    with pytest.raises(ClientError, match="MetadataTooLarge"):
        aws.put("a", png, Metadata=metadata | {"more": "x" * 9})
    event = aws.put("a", png, Metadata=metadata)
    options = {"delete_originals": True, "copy_metadata": list(metadata)}
    assert "'essay'" in handle(event, **options)["notes"][-1]
    assert handle(event, **options)["reason"] == "already protected"
    assert aws.head("out/a")["Metadata"]["user"] == "7" and aws.get("a") == png
    for _ in range(2):
        handle(event, in_place=True)
    assert aws.head("a")["Metadata"] == metadata and is_flipped_once(png, aws.get("a"))
