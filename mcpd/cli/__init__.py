"""The `mcpd` command. main.py lists the commands, and says how to add one."""
