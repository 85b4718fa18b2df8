"""Serve a page to its owner alone."""

import os
import re
import secrets
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import uvicorn
from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from handrail.core.errors import HandrailError
from handrail.core.text import listed
from handrail.ui.dashboard.access import Gate
from handrail.ui.report.document import template

TOKEN_VARIABLE, SHORTEST_TOKEN = "HANDRAIL_TOKEN", 16
USUAL_PORT = 8470
MAX_REQUEST_BYTES = 20_000
PRIVATE = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}
_POLICY = (  # Vega compiles its expressions, which takes eval.
    "default-src 'none'; script-src 'nonce-{}' 'unsafe-eval'; style-src 'unsafe-inline'; img-src data:; "
    "media-src blob:; connect-src 'self'; base-uri 'none'; form-action 'none'"
)

_Body = TypeVar("_Body", bound=BaseModel)


class Where(NamedTuple):
    host: str = "127.0.0.1"
    port: int | None = None
    public_url: str | None = None


def application_of(routes: Sequence[Route]) -> Starlette:
    def refuse(request: Request, error: Exception) -> Response:
        return PlainTextResponse(f"Refused: {error}.".encode(errors="replace"), 409, PRIVATE)

    return Starlette(routes=routes, exception_handlers={HandrailError: refuse, OSError: refuse})


def page_from(name: str, /, may_be_framed: bool = False, **values: Any) -> Response:
    """Only a page that has the token can frame it."""
    nonce = secrets.token_urlsafe()
    html = template(name, __package__).render(nonce=nonce, **values)
    return HTMLResponse(
        html.encode(errors="replace"),
        headers=PRIVATE
        | {"Content-Security-Policy": _POLICY.format(nonce) + ("" if may_be_framed else "; frame-ancestors 'none'")},
    )


def json_of(content: dict[str, Any]) -> Response:
    return JSONResponse(content, headers=PRIVATE)


async def body_of(request: Request, kind: type[_Body]) -> _Body:
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or int(length) > MAX_REQUEST_BYTES:
        raise HTTPException(413, f"A request states its length, which is at most {MAX_REQUEST_BYTES:,} bytes.")
    try:
        return kind.model_validate_json(await request.body())
    except ValidationError:
        raise HTTPException(400, f"A request is JSON with {listed(kind.model_fields, 'and')}.") from None


@contextmanager
def hosted(application: Starlette, where: Where) -> Iterator[str]:
    """Serves from another thread. Yields the address to open, with its token."""
    host, port, public_url = where
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)
    if len(token) < SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise HandrailError(f"{TOKEN_VARIABLE} must be at least {SHORTEST_TOKEN} plain characters")
    with _listen(host, port) as listener:
        port = listener.getsockname()[1]
        public_url = public_url and _checked_url(public_url.replace("{port}", str(port)))
        gate = Gate(application, token, host, public_url)
        options: dict[str, Any] = {
            "lifespan": "off",
            "log_config": None,  # Uvicorn's own would close every logging handler in the process.
            "ws": "none",
            "proxy_headers": False,
            "timeout_graceful_shutdown": 1,
        }
        server = uvicorn.Server(uvicorn.Config(gate, log_level="error", **options))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        address = f"{public_url or f'http://{name}:{port}'}/?token={quote(token, safe='')}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


def _checked_url(url: str) -> str:
    if not re.fullmatch(r"(?i)https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[^\s?#]*)?", url):
        raise HandrailError(
            f"--public-url takes an address such as https://hub.example.org/user/me/proxy/8470, not {url!r}"
        )
    return url.rstrip("/")


def _listen(host: str, port: int | None) -> socket.socket:
    """Without a port, the usual one or, if that is taken, any."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, USUAL_PORT if port is None else port), family=family)
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(host, 0)
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else error
        raise HandrailError(f"cannot listen on {host}, port {port} ({cause}): choose another with --port") from None
