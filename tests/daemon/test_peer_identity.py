import os
import socket
import subprocess

import pytest

from mcpd.daemon.http.peer_identity import PeerIdentity
from tests.support import PYTHON
from tests.support.installs import ORDINARY_UID


@pytest.mark.parametrize(
    ("listens", "dials"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")],
)
def test_the_kernel_vouches_only_for_an_open_socket(listens, dials):
    family = socket.AF_INET6 if ":" in listens else socket.AF_INET
    with socket.create_server((listens, 0), family=family) as server:
        client = socket.create_connection((dials, server.getsockname()[1]))
        with server.accept()[0] as accepted:
            with client:
                assert PeerIdentity(accepted).is_own_user
                assert PeerIdentity(accepted).process.startswith(f"process:{os.getpid()}:")
            assert not PeerIdentity(accepted).is_own_user


def test_it_tells_one_user_from_another(monkeypatch):
    owner = ORDINARY_UID or os.getuid()
    with socket.create_server(("127.0.0.1", 0)) as server:
        dial = f"import socket; s = socket.create_connection({server.getsockname()}); input()"
        with subprocess.Popen([PYTHON, "-c", dial], stdin=subprocess.PIPE, user=owner) as client:
            with server.accept()[0] as accepted:
                for uid in owner, owner + 1, 0:
                    monkeypatch.setattr(os, "getuid", lambda uid=uid: uid)
                    assert PeerIdentity(accepted).is_own_user == (uid == owner)
            client.communicate(b"\n")
