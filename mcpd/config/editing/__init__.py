"""Edits a JSON or TOML file that a person also edits, and keeps its layout."""
