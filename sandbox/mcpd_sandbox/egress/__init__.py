"""This package lets a sandbox reach the hosts that its rules name, and no others.

The sandbox's network namespace has only loopback, so no packet can leave it. A gateway outside
holds listening sockets inside it, and makes each allowed connection again from outside.

1. The program looks up a name. gateway.py answers with a placeholder address from addresses.py.
2. The program connects to that address. The gateway finds the name again, and applies rules.py.
3. outbound.py resolves the name, checks the real address, and connects to it.
4. relay.py copies the data. It refuses a ClientHello or a request that names another host.
5. If a secret is bound to the host, the relay terminates TLS (tls.py), replaces the placeholder in
   requests (credentials.py), and removes the secret from replies (scrubbing.py).
"""

RESOLVER = "127.0.0.53"  # The sandbox's resolv.conf names this address.
