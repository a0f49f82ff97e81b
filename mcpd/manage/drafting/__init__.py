"""Writes the unit that a command calls for: its grants, its secrets, and nothing wider."""
