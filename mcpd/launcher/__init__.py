"""Builds and runs sandboxes, for servers, installs and shells."""
