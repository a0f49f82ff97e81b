"""Units and settings: their schema, and loading them with errors that name the place."""
