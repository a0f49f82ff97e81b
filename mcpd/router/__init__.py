"""The router takes requests from clients to servers, and brings the answers back.

Its modules form layers, and each imports only those below it:

    dispatch        chooses the handler for each message from a client
    search/         the three tools of a profile in search mode
    handshake, notifications, lists
                    the requests that mcpd answers itself
    calls/          the requests that go to a server; the policy point is calls/admission.py
    router          the table of conversations
    conversation    all that the router keeps for one client
    uris, index     what a view lists, and where each name leads
    units/          the declared units, and the router's side of their running servers
    questions/      asks a client for input, for a server or for mcpd
    tasks, open_call, background
                    the parts that the layers above share
    session         the requests that are open with one client
    caller, names   who a client is, and how a merged view spells names

An ordinary call passes dispatch.py, calls/routing.py, calls/admission.py and calls/call.py, in
that order. It never waits on that way, so it needs no task.
"""
