"""This package serves Streamable HTTP on loopback, to legacy and modern clients alike."""
