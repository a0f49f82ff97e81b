"""The requests that go to a server. A call passes these files in order.

    routing      finds the unit that offers the name
    admission    applies every rule; this is the one policy point
    call         sends the request, and turns the reply into the client's answer

`task_requests` has the requests about a task that an admitted call has created.
"""
