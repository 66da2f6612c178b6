"""Where `in_place` keeps the original of a photo that it replaces with a cleaned copy.

The key is `.atfs/originals-1/SOURCE_ID/NAME` under the location. `NAME` starts with an HMAC of the
cleaned copy's hash, so that only the secret's holder can derive it from the served object. It ends
with an HMAC of what precedes it, so that an uploader's key under this prefix is not mistaken for
a stored original.
"""

import hmac
from collections.abc import Sequence
from typing import Any

from atfs_sdk.integrations.s3 import bucket as s3
from atfs_sdk.integrations.s3.bucket import RESERVED_PREFIX, Location

_MAC_LENGTH = 32


class StoredOriginals:
    """The originals in one location. The first of `signing_keys` names new ones."""

    def __init__(self, client: Any, location: Location, signing_keys: Sequence[bytes]) -> None:
        self._client, self._signing_keys = client, signing_keys
        self.bucket = location.bucket
        self._prefix = f"{location.prefix}{RESERVED_PREFIX}originals-1/"

    def derive_key(self, source_id: str, cleaned_hash: str) -> str:
        return self._derive_key(self._signing_keys[0], source_id, cleaned_hash)

    def find_key(self, source_id: str, cleaned_hash: str) -> str | None:
        """Return the key of the original whose cleaned copy has `cleaned_hash`, if it is stored."""
        for signing_key in self._signing_keys:
            key = self._derive_key(signing_key, source_id, cleaned_hash)
            if s3.call_or_none(self._client.head_object, Bucket=self.bucket, Key=key):
                return key
        return None

    def contains(self, bucket: str, key: str) -> bool:
        start, mac = key[:-_MAC_LENGTH], key[-_MAC_LENGTH:].encode()
        return bucket == self.bucket and any(
            hmac.compare_digest(mac, _compute_mac(signing_key, start).encode())
            for signing_key in self._signing_keys
        )

    def list_keys(self, source_id: str) -> list[str]:
        return list(s3.list_keys(self._client, self.bucket, f"{self._prefix}{source_id}/"))

    def delete(self, key: str) -> None:
        self._client.delete_object(Bucket=self.bucket, Key=key)

    def _derive_key(self, signing_key: bytes, source_id: str, cleaned_hash: str) -> str:
        start = f"{self._prefix}{source_id}/{_compute_mac(signing_key, source_id + cleaned_hash)}"
        return start + _compute_mac(signing_key, start)


def _compute_mac(signing_key: bytes, text: str) -> str:
    return hmac.digest(signing_key, f"stored original {text}".encode(), "sha256").hex()[
        :_MAC_LENGTH
    ]
