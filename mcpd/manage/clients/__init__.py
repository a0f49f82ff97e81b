"""The clients' configuration files: reading their entries, replacing them, and restoring them.

An *entry* is one server in such a file. A *scope* is one table of entries.
"""
