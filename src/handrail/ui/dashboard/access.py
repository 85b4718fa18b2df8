"""Who may ask: only the holder of the token, by this server's own name, and from its own page."""

import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_USUAL_PORTS = {"http": ":80", "https": ":443"}
_BEHIND_A_PROXY = "Behind a proxy, give its address with --public-url."


class Gate:
    """`public_url` is where a proxy shows this server. Its name and its origin are then allowed too."""

    def __init__(self, app: ASGIApp, token: str, host: str, public_url: str | None = None) -> None:
        self._app, self._token = app, token
        self._is_local = is_loopback(host)
        self._names = {"localhost", host.lower(), *([] if self._is_local else [socket.gethostname().lower()])}
        self._origins = set()
        if public_url:
            parts = urlsplit(public_url.lower())
            self._names.add(parts.hostname or "")
            self._origins.add(f"{parts.scheme}://{parts.netloc}".removesuffix(_USUAL_PORTS[parts.scheme]))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reason = self._why_refused(HTTPConnection(scope))
        await (PlainTextResponse(reason, 403) if reason else self._app)(scope, receive, send)

    def _why_refused(self, request: HTTPConnection) -> str | None:
        host = request.headers.get("host", "")
        if not self._is_our_name(host):
            return f"This server does not answer to that name. {_BEHIND_A_PROXY}"
        if request.headers.get("origin", f"http://{host}") not in (f"http://{host}", *self._origins):
            return f"Requests from other pages are refused. {_BEHIND_A_PROXY}"
        # The page has a header of its own, because a proxy may use Authorization for itself.
        bearer = request.headers.get("authorization", "").partition("Bearer ")[2]
        given = request.headers.get("x-handrail-token") or request.query_params.get("token") or bearer
        if not secrets.compare_digest(given.encode(), self._token.encode()):
            return "This needs the token: open the address that handrail dashboard printed."
        return None

    def _is_our_name(self, host: str) -> bool:
        """Any port will do, since an SSH tunnel may change it. Another name may be a stranger's, pointed at us."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ipaddress.ip_address(name).is_loopback or not self._is_local
        except ValueError:
            return False


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
