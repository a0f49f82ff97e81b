"""Streamable HTTP on loopback, for both eras at once."""
