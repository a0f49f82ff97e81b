"""This program prints, in hex, the netlink requests that make every address local.

They are the same for every sandbox, so the output is cached. It is a separate process because
pyroute2 is large, and takes ten times as long to import as a sandbox takes to build.
"""

import socket

from pyroute2 import IPBatch

_OWN_ADDRESS = "11.0.0.1"  # getaddrinfo's AI_ADDRCONFIG needs an address other than loopback.
_LOOPBACK = 1
_LOCAL_TABLE = 255


def main() -> None:
    def show(kind: str, **fields: object) -> None:
        with IPBatch() as compiler:
            getattr(compiler, kind)("replace", **fields)
            print(compiler.batch.hex())

    show("addr", index=_LOOPBACK, address=_OWN_ADDRESS, prefixlen=32)
    local = {"type": "local", "oif": _LOOPBACK, "table": _LOCAL_TABLE, "dst_len": 0}
    show("route", dst="0.0.0.0", scope="host", **local)
    if socket.has_dualstack_ipv6():
        show("route", dst="::", family=socket.AF_INET6, **local)


if __name__ == "__main__":
    main()
