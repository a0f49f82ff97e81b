"""Search mode: a client finds a profile's tools through three tools of mcpd's own."""
