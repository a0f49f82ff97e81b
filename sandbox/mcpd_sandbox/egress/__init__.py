"""Network by name: the sandbox has no link, and its connections are made again from outside."""

RESOLVER = "127.0.0.53"  # for the sandbox's resolv.conf
