"""Making pynetdicom's sockets quick, and proof against a peer that stalls."""

import socket
import ssl
from functools import partial
from typing import Any

from pynetdicom.events import Event

_STALL_SECONDS = 60


def tune_socket(event: Event) -> None:
    """Handles a new connection."""
    wrapper: Any = event.assoc.dul.socket
    # Nagle's algorithm would add 40 ms to every short message.
    wrapper.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    wrapper.socket.settimeout(_STALL_SECONDS)
    wrapper.recv = partial(_receive, wrapper.socket)


def shaking_hands_later(context: ssl.SSLContext) -> ssl.SSLContext:
    """pynetdicom shakes hands as it accepts, so one idle connection would shut everyone out."""
    later: Any = context
    later.wrap_socket = partial(context.wrap_socket, do_handshake_on_connect=False)
    return context


def _receive(connection: socket.socket, length: int) -> bytearray:
    """pynetdicom's own reads 4 KiB at a time, and waits for the interpreter lock after each."""
    content = bytearray()
    while len(content) < length and (part := connection.recv(min(length - len(content), 2**20))):
        content += part
    return content
