"""Where the server listens, who may call it, and how much it takes. This module loads no web framework."""

import ipaddress
import socket
from dataclasses import dataclass, field

from mcreason.common.errors import UserError

TOKEN_VARIABLE = "MCREASON_TOKEN"


@dataclass(frozen=True)
class ServerConfig:
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)
    max_body: int = 2 * 2**20
    """Bytes in a request."""
    max_questions: int = 256
    """In a request, and in a batch."""
    max_queue: int = 1024
    """Questions that wait for a batch."""
    max_requests: int = 256
    """Requests that are being received or answered, which bounds the memory that their bodies take."""
    body_seconds: float = 30.0
    """A slower upload would hold one of those places, and keep the server from stopping."""

    def __post_init__(self) -> None:
        if not self.token and not is_loopback(self.host):
            raise UserError(
                f"other machines can reach the address {self.host!r}, so it needs a token. Set {TOKEN_VARIABLE} to a "
                "long secret, which clients send as `Authorization: Bearer SECRET`."
            )
        if self.token and not all("!" <= character <= "~" for character in self.token):
            raise UserError(f"{TOKEN_VARIABLE} goes in a header, so it must be ASCII without spaces")
        if self.port > 65535:
            raise UserError(f"the port is {self.port}, and must be at most 65535")
        if self.max_queue < self.max_questions:
            raise UserError(f"--max-queue is {self.max_queue}, and must hold a whole request of {self.max_questions}")


def is_loopback(host: str) -> bool:
    """No name is looked up, since it could point elsewhere by the time that it is used."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def bind(config: ServerConfig) -> socket.socket:
    """Return a socket that does not listen yet, so that a port in use is refused before the model loads."""
    host = "127.0.0.1" if config.host.lower() == "localhost" else config.host
    # asyncio turns off Nagle's algorithm only if the protocol is named. With it on, a reply can wait for 40 ms.
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, config.port))
    except OSError as error:
        listener.close()
        raise UserError(f"cannot listen on {config.host}, port {config.port}: {error.strerror}") from error
    return listener
