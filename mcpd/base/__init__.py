"""What every other folder needs: mcpd's paths, files, errors and safe text."""
