"""A server's documents cannot lead a sign-in just anywhere. The server is a mock behind a proxy."""

import socketserver
import ssl

import pytest
import trustme

from mcpd.base.paths import Paths
from mcpd.config.load import load_unit
from mcpd.loader.snapshot import load_snapshot
from mcpd.transports.remote.errors import DeniedError
from mcpd.transports.remote.login import sign_in
from mcpd.transports.remote.one_off import run_with_server
from mcpd.transports.remote.token_store import TokenStore
from tests.support.sockets import tunnel
from tests.transports.remote.mock import Mock, serving

NAME = "mcp.example.test"


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.targets.append(self.rfile.readline().split()[1].decode())
        list(iter(self.rfile.readline, b"\r\n"))
        tunnel(self.request, self.server.system)


@pytest.fixture
def public(home):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(NAME).configure_cert(tls)
    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)
    with serving(Mock(tls)) as mock, serving(proxy):
        mock.origin, mock.tokens = f"https://{NAME}", {}
        proxy.daemon_threads, proxy.system, proxy.targets = True, mock.server_address, []
        ca_file = home.file("authority.pem", authority.cert_pem.bytes().decode())
        address = "http://{}:{}".format(*proxy.server_address)
        home.settings(network={"proxy": address, "no_proxy": [], "ca_file": ca_file})
        yield mock
        assert set(proxy.targets) == {f"{NAME}:443"}


class Opened(Exception):
    """The sign-in came as far as the browser."""


async def attempt(home, mock, **keys):
    def show(url):
        raise Opened

    paths, (unit, _) = Paths.find(str(home.mcpd)), load_unit(home.unit("r", url=mock.url, **keys))
    system, safe = load_snapshot(paths).system, TokenStore(paths, "r")
    await run_with_server("r", unit, None, system, lambda it: sign_in(it, safe, (), None, show))


async def test_a_public_server_is_reached_through_the_proxy_with_the_users_authority(home, public):
    with pytest.RaisesGroup(Opened, flatten_subgroups=True):
        await attempt(home, public)


async def test_a_certificate_for_another_name_is_refused(home, public):
    trustme.CA().issue_cert(NAME).configure_cert(public.tls)
    with pytest.raises(DeniedError, match="no TLS"):
        await attempt(home, public)
    assert public.seen == []


@pytest.mark.parametrize("host", ["http://127.0.0.1", "https://localhost", "https://127.0.0.2"])
@pytest.mark.parametrize(
    "lead", ["resource_metadata", "issuer", "authorization", "token", "registration"]
)
async def test_a_public_server_cannot_lead_to_a_private_address(home, public, stranger, lead, host):
    private = f"{host}:{stranger.server_port}"
    if lead == "resource_metadata":
        challenge = f'Bearer resource_metadata="{private}"'
        public.routes["/mcp"] = lambda it: it.answer(401, WWW_Authenticate=challenge)
    elif lead == "issuer":
        public.resource_metadata["authorization_servers"] = [private]
    else:
        public.issuer_metadata[f"{lead}_endpoint"] = private
    with pytest.raises(DeniedError, match=r"not public.*mcpd allow r --host"):
        await attempt(home, public)


async def test_the_user_can_allow_a_private_issuer(home, public, mock):
    public.resource_metadata["authorization_servers"] = [mock.origin]
    with pytest.RaisesGroup(Opened, flatten_subgroups=True):
        await attempt(home, public, network={"allow": [f"localhost:{mock.server_port}"]})


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"authorization_endpoint": "javascript:alert(1)"}, "no OAuth metadata"),
        ({"authorization_endpoint": f"http://{NAME}/authorize"}, "plain http"),
        ({"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({"issuer": f"https://{NAME}/other"}, "another issuer"),
        ({"registration_endpoint": None}, "client_id in"),
        ({"padding": "x" * (1 << 20)}, "sent over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_unsafe_issuer_gets_no_browser(home, public, metadata, cause):
    public.issuer_metadata = metadata
    with pytest.raises(DeniedError, match=cause):
        await attempt(home, public)
