"""What is checked before a request is parsed: who sends it, its size, and whether there is room for it."""

import asyncio
import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcreason.inference.server.config import TOKEN_VARIABLE, ServerConfig, is_loopback

PUBLIC_PATHS = ("/health", "/docs", "/openapi.json")


def busy() -> HTTPException:
    return HTTPException(503, "the server's queue is full: try again shortly", {"Retry-After": "1"})


class Gate:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, config: ServerConfig) -> None:
        self.app, self.config = app, config
        self.in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PUBLIC_PATHS:
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            self._check_sender(headers)
            if scope["method"] != "POST":
                return await self.app(scope, receive, send)
            self._check_size(int(headers.get("content-length", 0)))
            if self.in_flight >= self.config.max_requests:
                raise busy()
        except HTTPException as refusal:
            return await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(
                scope, receive, send
            )
        self.in_flight += 1
        try:
            await self.app(scope, self._limited(receive), send)
        finally:
            self.in_flight -= 1

    def _check_sender(self, headers: Headers) -> None:
        if token := self.config.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), token.encode()):
                raise HTTPException(401, "send `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})
        elif not _names_loopback(headers.get("host", "localhost")):
            # A web page can point its own name at 127.0.0.1, and have the user's browser call this server.
            raise HTTPException(403, f"without {TOKEN_VARIABLE}, the Host header must name localhost")

    def _check_size(self, size: int) -> None:
        if size > self.config.max_body:
            raise HTTPException(413, f"the body is over the limit of {self.config.max_body:,} bytes")

    def _limited(self, receive: Receive) -> Receive:
        """A chunked body declares no length, so it is counted as it comes."""
        size, deadline = 0, asyncio.get_running_loop().time() + self.config.body_seconds

        async def limited() -> Message:
            nonlocal size
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "the body came too slowly", {"Connection": "close"}) from None
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return limited


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
