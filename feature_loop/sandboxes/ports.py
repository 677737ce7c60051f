"""Gives each checkout on the host a block of ports that no other has, in any repository."""

import os
import socket
import zlib
from pathlib import Path

from feature_loop.errors import Trouble
from feature_loop.sandboxes.base import LOOPBACK

PORTS = 10  # that a checkout may use
_BLOCKS = range(20000, 32000, 20)  # below the ports that Linux and macOS hand out by themselves


class PortBlock:
    """Holds a block by binding the port that follows it. So the system sees to it that the hold ends with ralph."""

    def __init__(self, checkout: Path, earlier: int | None) -> None:
        """Take the checkout's `earlier` block if that is free, and else the first that is, from where its path says."""
        start = zlib.crc32(os.fsencode(checkout)) % len(_BLOCKS)
        candidates = [*_BLOCKS[start:], *_BLOCKS[:start]]
        for first in [earlier, *candidates] if earlier else candidates:
            self._hold = socket.socket()
            if _binds(self._hold, LOOPBACK, first + PORTS) and all(map(_is_free, range(first, first + PORTS))):
                self.first = first
                return
            self._hold.close()
        raise Trouble(f"No {PORTS} ports in a row are free between {_BLOCKS.start} and {_BLOCKS.stop}. Free some.")

    def release(self) -> None:
        self._hold.close()


def _is_free(port: int) -> bool:
    for address in (LOOPBACK, ""):  # on macOS, a server on one of these does not stand in the way of the other
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # connections that have just closed are no user
            if not _binds(probe, address, port):
                return False
    return True


def _binds(candidate: socket.socket, address: str, port: int) -> bool:
    try:
        candidate.bind((address, port))
    except OSError:
        return False
    return True
