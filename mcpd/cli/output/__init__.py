"""Lays out and prints what the commands show."""
