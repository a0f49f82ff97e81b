"""This folder has what all others need: mcpd's paths, files, errors and safe text."""
