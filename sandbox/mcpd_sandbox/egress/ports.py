"""This module reads which ports have a listener, from the kernel's tables."""

import contextlib
import ipaddress
import re
import sys

from mcpd_sandbox.egress.rules import Address, address_of

_LISTENING = "0A"


def loopback_listeners(pid: int) -> set[int]:
    """Return the TCP ports that answer on loopback, in the network namespace of `pid`."""
    ports = set()
    for table in "tcp", "tcp6":
        with contextlib.suppress(OSError), open(f"/proc/{pid}/net/{table}") as rows:
            next(rows, None)
            for row in rows:
                _, local, _, state, *_ = row.split()
                if state != _LISTENING:  # The kernel lists the listeners first.
                    break
                words, _, port = local.partition(":")
                if is_loopback(_address(words)):
                    ports.add(int(port, 16))
    return ports


def is_loopback(address: Address | None) -> bool:
    """The kernel takes the unspecified address for loopback too."""
    return address is not None and (address.is_loopback or address.is_unspecified)


def _address(words: str) -> Address | None:
    """The table has an address as 32-bit words in the machine's byte order."""
    packed = b"".join(
        int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(".{8}", words)
    )
    return address_of(str(ipaddress.ip_address(packed)))
