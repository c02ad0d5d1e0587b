"""What every request must pass before its body is read."""

import asyncio
import hmac
import re
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pneumokit.clinic.addresses import as_address, is_loopback
from pneumokit.errors import UsageError
from pneumokit.parallel import usable_cores

_SHORTEST_TOKEN = 16
_IDLE_SECONDS = 30
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


@dataclass(frozen=True)
class Access:
    """Where a server listens, and what it takes. `names` are host names that it answers to.

    A `token` guards every call. Without one, `link_token` guards the stored films and answers.
    """

    host: str = "127.0.0.1"
    token: str | None = None
    names: tuple[str, ...] = ()
    max_upload: int = 2**29
    max_requests: int = max(32, 8 * usable_cores())
    link_token: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)

    def __post_init__(self) -> None:
        if self.token is None and not (
            is_loopback(self.host) and all(map(is_loopback, self.names))
        ):
            raise UsageError(
                "Other machines could reach this server, so it needs a token. Set PNEUMOKIT_TOKEN "
                f"to a secret of at least {_SHORTEST_TOKEN} characters."
            )
        if self.token is not None and not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", self.token):
            raise UsageError(
                f"The token must be {_SHORTEST_TOKEN} or more ASCII characters, without spaces."
            )

    def is_signed_in(self, headers: Headers) -> bool:
        """Whether a request bears the token."""
        given = headers.get("authorization", "").encode("latin-1")
        return hmac.compare_digest(given, f"Bearer {self.token or self.link_token}".encode())

    def answers_to(self, authority: str) -> bool:
        """Whether a Host header is ours. Another site can point its own name at this machine."""
        match = re.fullmatch(r"(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?", authority.lower())
        name = (match[1] or match[2]) if match else ""
        if is_loopback(name) or name in map(str.lower, self.names):
            return True
        own = (self.host.lower(), socket.gethostname().lower())
        return not is_loopback(self.host) and (name in own or as_address(name) is not None)


class Guard:
    """ASGI middleware. It counts requests and bytes in flight, so that overload cannot grow."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._requests = self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        # A chunked upload gives no length, and is booked as it comes.
        booked, received = int(headers.get("content-length", 0)), 0

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        async def receive_within_limits() -> Message:
            nonlocal booked, received
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_SECONDS):
                    message = await receive()
                received += len(message.get("body", b""))
                if received > booked:
                    self._bytes, booked = self._bytes + received - booked, received
                    if refusal := self._overload(received):
                        raise refusal
                return message
            raise HTTPException(408, "The upload stalled.")

        refusal = self._access_refusal(scope, headers)
        uploads = scope["method"] == "POST"
        if refusal is None and uploads:
            busy = self._requests >= self._access.max_requests
            refusal = self._overload(booked, more=booked, busy=busy)
        if refusal is not None:
            answer = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            return await answer(scope, receive, send_with_headers)
        if not uploads:
            return await self._app(scope, receive, send_with_headers)
        self._requests, self._bytes = self._requests + 1, self._bytes + booked
        try:
            return await self._app(scope, receive_within_limits, send_with_headers)
        finally:
            self._requests, self._bytes = self._requests - 1, self._bytes - booked

    def _access_refusal(self, scope: Scope, headers: Headers) -> HTTPException | None:
        host = headers.get("host", "")
        if not self._access.answers_to(host):
            return HTTPException(400, "This server does not answer to that name. See --name.")
        if not scope["path"].startswith("/api/"):
            return None  # The page holds no data, and may be linked to.
        foreign = headers.get("origin", f"//{host}").partition("//")[2].lower() != host.lower()
        if foreign or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return HTTPException(403, "Other web sites may not call this server.")
        guarded = self._access.token or scope["path"].startswith("/api/feedback")
        if guarded and not self._access.is_signed_in(headers):
            advice = "Send the token as a bearer."
            if not self._access.token:
                advice += " It ends the link that `pneumokit serve` printed."
            return HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        return None

    def _overload(self, size: int, *, more: int = 0, busy: bool = False) -> HTTPException | None:
        """The refusal of an upload of `size` bytes, of which `more` are not yet booked."""
        limit = self._access.max_upload
        if size > limit:
            return HTTPException(413, f"The upload is past the limit of {limit >> 20} MiB.")
        if busy or self._bytes + more > 2 * limit:
            return HTTPException(503, "The server is busy. Try again.", {"Retry-After": "1"})
        return None
