"""The headers that an output inherits from its upload. A PUT inherits none by itself."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.header import Header
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import Any
from urllib.parse import quote, urlencode

from atfs_sdk.integrations.s3.bucket import Head
from atfs_sdk.integrations.s3.marker import ENTRY, INFO_ENTRY

# Checksums, length and encoding describe the old bytes. A website redirect would let an uploader
# send the site's visitors anywhere.
TEXT_HEADERS = ("CacheControl", "ContentDisposition", "ContentLanguage", "ContentType")
# The classes that can be read at once, and that any general purpose bucket has.
_STORAGE_CLASSES = (
    "STANDARD_IA",
    "ONEZONE_IA",
    "INTELLIGENT_TIERING",
    "GLACIER_IR",
    "REDUCED_REDUNDANCY",
)
_MAX_METADATA_BYTES = 2048
_LOCK_MARGIN = timedelta(minutes=5)  # S3 refuses a date that has passed by its own clock.


def get_inherited_parameters(
    head: Head, tags: Mapping[str, str], *, same_bucket: bool
) -> dict[str, Any]:
    """Return the PUT parameters that keep the upload's headers, tags, class and encryption."""
    retained: dict[str, Any] = {
        name: _reencode_header(head[name]) for name in TEXT_HEADERS if name in head
    }
    names = ["Expires"]
    if head.get("StorageClass") in _STORAGE_CLASSES:
        names += ["StorageClass"]
    # S3 reports AES256 for any ordinary object. Sending that would override a bucket's KMS default.
    if head.get("ServerSideEncryption", "").startswith("aws:kms"):
        names += ["ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled"]
    if same_bucket:
        names += ["ObjectLockLegalHoldStatus"]
        until = head.get("ObjectLockRetainUntilDate")
        if until and until > datetime.now(UTC) + _LOCK_MARGIN:
            names += ["ObjectLockMode", "ObjectLockRetainUntilDate"]
    retained |= {name: head[name] for name in names if head.get(name) is not None}
    own_tags = {name: value for name, value in tags.items() if not name.startswith("aws:")}
    return retained | {"Tagging": urlencode(own_tags, quote_via=quote)}


def _reencode_header(value: str) -> str:
    """Re-encode a header so that it keeps its bytes. botocore reads Latin-1, but sends UTF-8."""
    with suppress(UnicodeError):
        return value.encode("latin-1").decode()
    return value


def get_user_metadata(head: Head) -> dict[str, str]:
    return {
        name: _reencode_header(value)
        for name, value in head["Metadata"].items()
        if name not in (ENTRY, INFO_ENTRY)
    }


def encode_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    """Apply RFC 2047 to values that are not ASCII, which botocore refuses."""
    return {
        name: value if value.isascii() else Header(value, "utf-8").encode(maxlinelen=0)
        for name, value in metadata.items()
    }


def fit_metadata(
    metadata: Mapping[str, str], own_entries: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Return the `metadata` that fits beside `own_entries`, and the dropped entries' names."""
    retained, dropped_names = dict(metadata), []
    while (
        retained
        and sum(map(_count_bytes, [*retained.items(), *own_entries.items()])) > _MAX_METADATA_BYTES
    ):
        dropped_names.append(max(retained.items(), key=_count_bytes)[0])
        del retained[dropped_names[-1]]
    return retained, dropped_names


def _count_bytes(entry: tuple[str, str]) -> int:
    return len(f"x-amz-meta-{entry[0]}{entry[1]}".encode())


def append_extension(disposition: str, extension: str) -> str:
    """Return `disposition` with a file name that ends in `extension`."""
    old, new = Message(), Message()
    old["Content-Disposition"] = disposition
    try:
        parameters: list[tuple[str, Any]] = old.get_params([], "Content-Disposition")
        # `filename*` comes last, and is the one that browsers use.
        name = collapse_rfc2231_value(dict(parameters)["filename"])
    except (KeyError, TypeError, ValueError):  # No name, or a malformed one.
        return disposition
    disposition_type = "inline" if old.get_content_disposition() == "inline" else "attachment"
    name = "".join(filter(str.isprintable, name))
    new.add_header(
        "Content-Disposition", disposition_type, filename=name.removesuffix(extension) + extension
    )
    return str(new["Content-Disposition"])
