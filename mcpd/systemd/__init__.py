"""Living under the user's systemd: as its service, or in a scope of its making."""
