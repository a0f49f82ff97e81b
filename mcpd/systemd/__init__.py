"""The daemon runs under the user's systemd, either as a service or in a scope."""
