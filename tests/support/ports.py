"""Loopback ports that no other test process on this machine is given, in this run or in any other.

A process reserves a block of TCP ports by binding the UDP port with the block's first number. The kernel lets only one
process hold that socket, and frees it however the process ends. So a port stays its test's own while nothing listens
on it: before its server starts, during a restart, or when it stands for an agent that is down.
"""

import random
import socket
import threading

# Below the range that the kernel gives to outgoing connections.
BLOCKS = range(10000, 30000, 20)

_reservations = []
_unused = []
_lock = threading.Lock()


def free_port():
    with _lock:
        while True:
            if not _unused:
                _unused.extend(_reserve_block())
            port = _unused.pop()
            if probe := _bound(socket.SOCK_STREAM, port):
                probe.close()
                return port


def _reserve_block():
    for first in random.SystemRandom().sample(BLOCKS, len(BLOCKS)):
        if reservation := _bound(socket.SOCK_DGRAM, first):
            _reservations.append(reservation)
            return range(first, first + BLOCKS.step)
    raise RuntimeError(f"every port from {BLOCKS.start} to {BLOCKS.stop} is reserved by a test process")


def _bound(kind, port):
    """A socket bound to `port`, or None if the port is taken."""
    candidate = socket.socket(type=kind)
    try:
        candidate.bind(("127.0.0.1", port))
    except OSError:
        candidate.close()
        return None
    return candidate
