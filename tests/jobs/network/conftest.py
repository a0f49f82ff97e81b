"""These tests have a network of their own, which has only the mocks that they start."""

import socket
import subprocess

import pytest

from tests.jobs.network import mocks

ADDRESSES = {
    "api.example.org": mocks.PUBLIC,
    "other.example.org": mocks.PUBLIC,
    "api.github.com": mocks.PUBLIC,
    "db.example.org": mocks.PUBLIC,
    "six.example.org": mocks.PUBLIC_V6,
    "private.example.org": mocks.PRIVATE,
    "link.example.org": mocks.LINK_LOCAL,
    "loop.example.org": "127.0.0.1",
    "loop6.example.org": "::1",
    "mapped.example.org": "::ffff:127.0.0.1",
    "own.example.org": mocks.OWN,
}


@pytest.fixture(scope="session", autouse=True)
def network(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these with `./run test`"
    folder = tmp_path_factory.mktemp("etc")
    hosts = [("localhost", "127.0.0.1"), *ADDRESSES.items()]
    files = {
        "hosts": "".join(f"{address} {name}\n" for name, address in hosts),
        "resolv.conf": "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    }
    commands = ["ip link set lo up"]
    commands += [f"ip address add {each} dev lo" for each in (mocks.OWN, mocks.OWN_V6)]
    # These are reached from another address, as the hosts of a real network are.
    for address in mocks.PUBLIC, mocks.PRIVATE, mocks.LINK_LOCAL:
        commands.append(f"ip route add local {address} dev lo src {mocks.OWN}")
    commands.append(f"ip route add local {mocks.PUBLIC_V6} dev lo src {mocks.OWN_V6}")
    for name, content in files.items():
        (folder / name).write_text(content)
        commands.append(f"mount --bind {folder / name} /etc/{name}")
    for command in commands:
        subprocess.run(command.split(), check=True)


@pytest.fixture(scope="session")
def site(network, tmp_path_factory):
    with mocks.website(tmp_path_factory.mktemp("site"), [*ADDRESSES, "localhost"]) as made:
        yield made


@pytest.fixture
def web(site, home):
    """Serve one website at every address, under an authority that mcpd is told to trust."""
    home.settings(network={"ca_file": site.authority})
    site.requests.clear()
    return site
