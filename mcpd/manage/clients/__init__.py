"""Hosts' configuration files: reading their servers, moving those to mcpd, and moving them back."""
