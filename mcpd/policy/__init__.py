"""Pure decisions about what a client may see and do."""
