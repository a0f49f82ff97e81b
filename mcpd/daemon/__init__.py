"""The daemon's start and end, its endpoints, and the control requests."""
