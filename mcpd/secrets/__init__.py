"""Secrets: where they are kept, and how they reach one unit."""
