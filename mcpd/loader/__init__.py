"""Reads the settings and every unit into one immutable snapshot."""
