"""Carries messages to and from servers: over a process's pipes, or over HTTP."""
