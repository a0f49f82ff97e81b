"""This package starts and stops the daemon, and serves its sockets and control requests."""
