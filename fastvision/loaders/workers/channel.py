"""Messages between the loader and a worker process. multiprocessing's pipes cannot carry descriptors with one."""

import socket

_HEADER_BYTES = 8
_MAX_DESCRIPTORS = 128


def channel_pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair()
    ours.settimeout(None)  # whatever default the program has set
    return ours, theirs


def send(channel: socket.socket, message: bytes, descriptors: list[int] | None = None) -> None:
    header = len(message).to_bytes(_HEADER_BYTES)
    if descriptors:
        socket.send_fds(channel, [header], descriptors)
        channel.sendall(message)
    else:
        channel.sendall(header + message)


def receive(channel: socket.socket) -> tuple[bytearray, list[int]]:
    """Raises EOFError once the other side has ended."""
    header, descriptors, _, _ = socket.recv_fds(channel, _HEADER_BYTES, _MAX_DESCRIPTORS)
    header += _exactly(channel, _HEADER_BYTES - len(header))
    return _exactly(channel, int.from_bytes(header)), descriptors


def _exactly(channel: socket.socket, size: int) -> bytearray:
    content = bytearray(size)
    rest = memoryview(content)
    while rest:
        received = channel.recv_into(rest, 0, socket.MSG_WAITALL)
        if not received:
            raise EOFError
        rest = rest[received:]
    return content
