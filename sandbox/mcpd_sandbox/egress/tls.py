"""This module terminates TLS with certificates from an authority that one sandbox trusts."""

import datetime
import functools
import ipaddress
import os
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mcpd_sandbox.egress.rules import LOCALHOST, address_of
from mcpd_sandbox.egress.trust import verifying_context

_PEM = serialization.Encoding.PEM
_DAY = datetime.timedelta(days=1)
_ISSUER = x509.Name.from_rfc4514_string("CN=mcpd sandbox authority")
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, False, False, False)


class CertificateAuthority:
    """The authority lasts as long as its sandbox. Its key is only in this process's memory."""

    def __init__(self, also_trusted: str) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        root = (
            self._draft(_ISSUER, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
        )
        self.certificate = root.sign(self._key, hashes.SHA256()).public_bytes(_PEM).decode()
        self.server_context = functools.lru_cache(256)(self._server_context)
        self._also_trusted = also_trusted

    @property
    def verifying(self) -> ssl.SSLContext:
        """This context is for the connection to the real host."""
        return verifying_context(self._also_trusted)

    def _server_context(self, host: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        address = address_of(host)
        names: list[x509.GeneralName] = [x509.IPAddress(address) if address else x509.DNSName(host)]
        if host == LOCALHOST:
            names += [x509.IPAddress(ipaddress.ip_address(each)) for each in ("127.0.0.1", "::1")]
        issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        leaf = (
            self._draft(x509.Name.from_rfc4514_string("CN=mcpd sandbox relay"), key)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
            .add_extension(issuer_key, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        secret = key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # The ssl module reads keys only from files.
        with open(os.memfd_create("leaf"), "wb", buffering=0) as memory:
            memory.write(leaf.public_bytes(_PEM) + secret)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
        return context

    @staticmethod
    def _draft(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.datetime.now(datetime.UTC)
        public = key.public_key()
        return x509.CertificateBuilder(
            _ISSUER, subject, public, x509.random_serial_number(), now - _DAY, now + 3650 * _DAY
        ).add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
