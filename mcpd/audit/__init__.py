"""The audit log records calls, egress decisions, secret use and changes of state."""
