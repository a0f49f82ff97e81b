"""This folder defines units and settings, and loads them with errors that name the place."""
