"""Decisions about what a host may do."""
