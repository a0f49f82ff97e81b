"""The file broker: a process outside the sandboxes that checks each file operation by name.

A mount protects only what exists when a sandbox starts. It cannot refuse a new `.mcp.json`, and
it comes off when an editor replaces the file. So grants are mounted read-only, a seccomp filter
hands every system call that takes a path to the broker, and the broker does the call itself.

The broker's safety rests on five rules.

1. It reads a path from the caller's memory once. It never lets the kernel read that path again
   for a call that could reach content under a grant, since another thread may have changed it.
   Only lookups, and reads in a sandbox without grants, go back to the kernel.
2. It follows links itself, as the sandbox would see them, and judges the resulting path. It then
   opens that path with RESOLVE_NO_SYMLINKS, so a link that is swapped in makes the call fail.
3. It reads through the sandbox's own read-only mounts. It uses the writable file system outside
   only for a change that it has allowed, and never hands out a folder from there.
4. No rename or link may change what a name allows: both names must be writable, and so must
   every name below a folder that moves. Sandboxes that share a folder do so one at a time.
5. If it dies, the kernel fails each of these calls, and a sandbox cannot take its place.

Landlock is not used. It checks running a file as reading it, so a sandbox that could not read
under its grants could not run a program there either.

`client` is the owner's side. The rest runs in the broker's process, one thread for each sandbox,
and imports only the standard library.
"""
