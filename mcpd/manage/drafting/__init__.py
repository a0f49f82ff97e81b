"""Drafts a unit from a preset, a command, a URL or a server.json, with the grants that it needs.

Nothing here writes a file. A *template* is a value as a unit holds it: `~` and `${workspace}` are
references, and any other `${` is escaped.
"""
