"""Requests to the service, with a deadline and retries. Its refusals become the SDK's errors."""

from __future__ import annotations

import math
import random
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from atfs_sdk.errors import AtfsError, ConfigurationError, ImageTooLarge, ProtectionFailed
from atfs_sdk.hooks import REQUEST_ID_HEADER
from atfs_sdk.remote.deadline import Deadline
from atfs_sdk.remote.wire import ERRORS
from atfs_sdk.settings import validate_integer

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

_CONNECT_TIMEOUT_SECONDS = 5
_INITIAL_BACKOFF_SECONDS = 0.25


@dataclass(frozen=True)
class Client:
    """It keeps no connection, so it can be shared, forked and pickled."""

    url: str
    token: str | None = field(repr=False)
    timeout: float
    retries: int

    def __post_init__(self) -> None:
        if not _is_base_url(self.url):
            raise ConfigurationError(
                "url must look like http://127.0.0.1:8000, with no password or query."
            )
        if type(self.timeout) not in (int, float) or not 0 < self.timeout < math.inf:
            raise ConfigurationError(f"timeout must be seconds above 0, not {self.timeout!r}.")
        validate_integer("retries", self.retries, 0)

    def request(
        self,
        path: str,
        deadline: Deadline,
        body: bytes | None = None,
        request_id: str | None = None,
    ) -> BaseHTTPResponse:
        """Return a whole response with status 200. The service stores nothing, so a retry is safe.

        The method is POST if there is a `body`, and otherwise GET.
        """
        headers = {"Content-Type": "application/octet-stream"} if body is not None else {}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        if request_id:
            headers[REQUEST_ID_HEADER] = request_id
        attempt = 0
        while True:
            backoff = _INITIAL_BACKOFF_SECONDS * 2**attempt
            try:
                response = self._send(path, headers, body, deadline)
                if response.status == 200:
                    return response
                retry_after = response.headers.get("Retry-After", "")
                backoff = int(retry_after) if retry_after.isdecimal() else backoff
                raise self._make_error(response, body)
            except ProtectionFailed:
                backoff *= random.uniform(1, 1.25)  # Callers that were refused together spread out.
                if attempt == self.retries or backoff >= deadline.remaining_seconds:
                    raise
            deadline.sleep(backoff)
            attempt += 1

    def _send(
        self, path: str, headers: dict[str, str], body: bytes | None, deadline: Deadline
    ) -> BaseHTTPResponse:
        """Send one request on a new connection. It follows no redirect and uses no proxy."""
        # Deferred, so that `import atfs_sdk` does not pay for them.
        from urllib3.connection import HTTPConnection, HTTPException, HTTPSConnection
        from urllib3.exceptions import HTTPError

        url = urlsplit(self.url)
        cls = HTTPSConnection if url.scheme == "https" else HTTPConnection
        connect_timeout = min(_CONNECT_TIMEOUT_SECONDS, deadline.remaining_seconds)
        connection = cls(url.hostname or "", url.port or cls.default_port, timeout=connect_timeout)
        target = quote(url.path.rstrip("/"), safe="/%:@") + path
        try:
            with closing(connection):
                connection.connect()
                connection.timeout = self.timeout
                with deadline.watch(connection.sock):
                    # A server may send its refusal and close before it has read the whole body.
                    with suppress(ConnectionError):
                        connection.request("GET" if body is None else "POST", target, body, headers)
                    response = connection.getresponse()
            if deadline.remaining_seconds:  # Otherwise the body may be truncated.
                return response
        except (OSError, HTTPException, HTTPError) as error:
            if deadline.remaining_seconds:
                message = f"The service at {self.url} did not respond: {error}"
                raise ProtectionFailed(message) from error
        raise ProtectionFailed(f"The call to {self.url} timed out after timeout={self.timeout} s.")

    def _make_error(self, response: BaseHTTPResponse, body: bytes | None) -> AtfsError:
        """Return the error for a response that is not 200, from the service or from a proxy."""
        with suppress(ValueError, LookupError, TypeError):
            problem = response.json()
            return ERRORS[problem["error"]](problem["detail"])
        status = response.status
        if status == 413 and body is not None:
            return ImageTooLarge(
                f"A proxy ({response.headers.get('Server', 'unnamed')}) in front of `atfs serve` "
                f"refused the file's {len(body):,} bytes. Raise the proxy's limit on request "
                "bodies, which is client_max_body_size in nginx."
            )
        cls = ProtectionFailed if status >= 500 or status in (408, 429) else ConfigurationError
        return cls(f"{self.url} responded with status {status}, and not as `atfs serve` does.")


def _is_base_url(url: object) -> bool:
    if not isinstance(url, str):
        return False
    try:
        parts = urlsplit(url)
        has_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(has_address) and not (parts.username or parts.password or set(url) & set("?# \n"))
