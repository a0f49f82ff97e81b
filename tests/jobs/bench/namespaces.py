"""These networks have only loopback. Some peers listen everywhere, and one contacts its maker."""

import contextlib
import ctypes
import os
import socket
import subprocess

UNSHARE = ["unshare", "--map-root-user", "--net"]
_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)  # os.unshare and os.setns need Python 3.12.


def raise_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "not a network of its own"
    path = f"{os.environ['PATH']}:/usr/sbin"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True, env={"PATH": path})


def current():
    return open("/proc/thread-self/ns/net")


@contextlib.contextmanager
def inside(network=None):
    """Sockets and processes made in this block belong to `network`, or else to a new one."""
    with current() as origin:
        try:
            if network:
                _check(_libc.setns(network.fileno(), _CLONE_NEWNET))
            else:
                _check(_libc.unshare(_CLONE_NEWNET))
                raise_loopback()
            yield
        finally:
            _check(_libc.setns(origin.fileno(), _CLONE_NEWNET))


def _check(status):
    if status:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
