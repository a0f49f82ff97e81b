"""One file for each command, named after it. A command parses, calls and prints."""
