"""What happened: calls, egress decisions, secret use and changes of state."""
