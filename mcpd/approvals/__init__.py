"""The one queue of requests that wait for the user, and the memory of what the user has said.

    queue       holds each request until its first answer, from wherever that comes
    desktop     shows a request as a notification with buttons
    question    what a request asks
    grants      the question about a need, and the answers that a session has given
    history     what each session has read, kept across a restart of the daemon

Nothing here knows MCP. The router decides when to ask, and brings the way to ask in a client.
"""
