"""This folder is MCP without I/O: framing, messages, and translation between revisions."""
