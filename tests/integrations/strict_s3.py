"""The rules in S3's documentation that moto leaves out, added to a boto3 client."""

from datetime import UTC, datetime
from urllib.parse import parse_qsl

from botocore.exceptions import ClientError


def enforce_s3_rules(client):
    client.meta.events.register("provide-client-params.s3", _check_request)
    for operation in ("HeadObject", "GetObject"):
        client.meta.events.register(f"after-call.s3.{operation}", _report_encryption)


def _check_request(params, model, **_):
    def refuse(code):
        error = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": 400}}
        raise ClientError(error, model.name)

    if len(params.get("Key", params.get("Prefix", "")).encode()) > 1024:
        refuse("KeyTooLongError")
    if sum(len((name + text).encode()) for name, text in params.get("Metadata", {}).items()) > 2048:
        refuse("MetadataTooLarge")
    if params.get("ObjectLockRetainUntilDate", datetime.max.replace(tzinfo=UTC)) < datetime.now(
        UTC
    ):
        refuse("InvalidArgument")
    if ("ObjectLockMode" in params) != ("ObjectLockRetainUntilDate" in params):
        refuse("InvalidArgument")
    if "SSEKMSKeyId" in params and not params.get("ServerSideEncryption", "").startswith("aws:kms"):
        refuse("InvalidArgument")
    if isinstance(tagging := params.get("Tagging"), str):
        names = [name for name, _ in parse_qsl(tagging, keep_blank_values=True)]
        if len(names) > 10 or any(name.startswith("aws:") for name in names):
            refuse("InvalidTag")


def _report_encryption(parsed, **_):
    parsed.setdefault("ServerSideEncryption", "AES256")
