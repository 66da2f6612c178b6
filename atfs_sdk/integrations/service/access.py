"""Authorization: a bearer token or, if none is configured, a request from loopback."""

import hmac
import ipaddress
import re
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

_BEARER = HTTPBearer(auto_error=False, description="`ATFS_TOKEN`, if the service has one.")


def is_loopback(host: str) -> bool:
    """Whether a host is this machine. No name is looked up, since its address could change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Access:
    """A dependency. It runs before any of the body is read."""

    def __init__(self, token: str | None) -> None:
        self._token = token

    async def __call__(
        self,
        request: Request,
        credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
    ) -> None:
        if self._token is None:
            _check_local(request)
        elif not (
            credentials
            and hmac.compare_digest(credentials.credentials.encode(), self._token.encode())
        ):
            message = "The token is wrong." if credentials else "Send the service's bearer token."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _check_local(request: Request) -> None:
    """Refuse requests that a web page sends to loopback from the user's browser.

    Such a request has another site's `Origin`. If the site has pointed its own name at 127.0.0.1
    (DNS rebinding), the request has that name as its `Host`.
    """
    host = request.headers.get("host", "")
    name = re.sub(r":\d+$", "", host).strip("[]")
    server_host, _ = request.scope.get("server") or ("", None)
    if not (is_loopback(name) and is_loopback(server_host)):
        raise HTTPException(403, "Without ATFS_TOKEN, the service accepts only a loopback Host.")
    own_origin = f"{request.scope['scheme']}://{host}"
    if request.headers.get("origin", own_origin) != own_origin:
        raise HTTPException(403, "Without ATFS_TOKEN, the service refuses any other Origin.")
