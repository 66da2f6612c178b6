"""The order in which fingerprints first wrote to an output location.

A fingerprint is a hash, so this order is the only way to tell newer weights or settings from older.
Each entry is an empty object, `.atfs/fingerprints-1/INDEX-FINGERPRINT`.
"""

from collections.abc import Iterable
from typing import Any

from atfs_sdk.integrations.s3.bucket import RESERVED_PREFIX, Location, list_keys


class FingerprintHistory:
    """With `allow_downgrade`, the caller's fingerprint counts as the newest, and is recorded so."""

    def __init__(self, location: Location, *, allow_downgrade: bool) -> None:
        self._bucket = location.bucket
        self._prefix = f"{location.prefix}{RESERVED_PREFIX}fingerprints-1/"
        self._allow_downgrade = allow_downgrade
        self._registered: set[str] = set()

    def list_newer(self, client: Any, fingerprint: str) -> set[str]:
        """Return the fingerprints newer than `fingerprint`. An unregistered one is the newest."""
        indices = self._read_indices(client)
        if self._allow_downgrade or fingerprint not in indices:
            return set()
        return {other for other, index in indices.items() if index > indices[fingerprint]}

    def register(self, client: Any, fingerprint: str, replaced: Iterable[str]) -> None:
        """Record `fingerprint` before it writes. Unknown `replaced` ones become the oldest."""
        older = set(replaced) - {fingerprint}
        if self._registered >= {fingerprint, *older}:
            return
        indices = self._read_indices(client)
        last_index = max(indices.values(), default=0)
        new_indices = dict.fromkeys(older - indices.keys(), 0)
        if fingerprint not in indices or (
            self._allow_downgrade and indices[fingerprint] < max(last_index, 1)
        ):
            new_indices[fingerprint] = last_index + 1
        for name, index in new_indices.items():
            client.put_object(Bucket=self._bucket, Key=f"{self._prefix}{index}-{name}", Body=b"")
        self._registered |= {fingerprint, *older}

    def _read_indices(self, client: Any) -> dict[str, int]:
        indices: dict[str, int] = {}
        for key in list_keys(client, self._bucket, self._prefix):
            index, _, fingerprint = key.removeprefix(self._prefix).partition("-")
            if index.isdecimal():
                indices[fingerprint] = max(int(index), indices.get(fingerprint, 0))
        return indices
