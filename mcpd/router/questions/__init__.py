"""Asks a client for input, for a server or for mcpd itself.

A legacy client takes a question as a request. A modern client takes one only as the result of its
own call, which it then repeats with the answer. Servers differ in the same way.

    consent          mcpd's own question before a call
    needs            mcpd's own question when a server lacks a right
    elicitation      the form of mcpd's own questions
    continuations    recognises a modern client's retry of a call that was already admitted
    input_required   the questions of a server that ends the call in order to ask
    relay            the questions of one server, on their way to a client
    suspension       keeps a call open at a legacy server while a modern client is asked
    delivery         puts one question to a client of either era
    roots            narrows a client's roots to what a sandbox shows
"""
