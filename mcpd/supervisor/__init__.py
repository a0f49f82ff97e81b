"""Runs servers: a pure state machine, and the trio shell around it."""
