"""This folder talks to servers that have a URL. It is imported only when such a unit is used.

A request goes down through these objects. transport.py makes one of each for an instance, and
closes them when the instance ends.

1. HttpSender (sender.py) runs a task for each message, and decides what a failure means.
2. HttpSession (session.py) speaks the server's variant of MCP over HTTP.
3. Authorizer (authorizer.py) adds the access token, which Bearer (bearer.py) keeps valid.
4. HttpClient (http_client.py) connects, but only where AllowedHosts (allowed_hosts.py) permits.

login.py, discovery.py and callback.py are the OAuth sign-in. Only commands import them.
"""
