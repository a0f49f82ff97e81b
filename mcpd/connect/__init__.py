"""`mcpd connect`, which relays a client's stdio to the daemon."""
