"""Tests put these questions to a client, and give these answers."""

ABLE = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
SCHEMA = {"type": "object", "properties": {"branch": {"type": "string"}}}
FORM = {"method": "elicitation/create", "params": {"message": "Branch?", "requestedSchema": SCHEMA}}
ACCEPT = {"action": "accept", "content": {"branch": "main"}}
ASKABLE = {"elicitation": {}}
YES, NO = {"action": "accept", "content": {"allow": "yes"}}, {"action": "decline"}
