"""Where hosts and commands reach the daemon."""
