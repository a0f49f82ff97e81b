"""Checks whether servers can run here, and says what to fix. checks.py runs the checks."""
