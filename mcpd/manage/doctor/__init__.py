"""Whether this machine and this user's setup can run servers, and what to do if not."""
