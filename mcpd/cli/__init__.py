"""The commands: thin layers over the daemon's socket and the user's files."""
