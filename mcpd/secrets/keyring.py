"""This program reads and writes the desktop keyring.

It is a separate process because its libraries are large, and unlocking waits for a person. Its
arguments are get, set or remove, and the item's name. Values pass on stdin and stdout.
"""

import os
import sys

NO_KEYRING = 3
NO_ITEM = 4


def main(verb: str, name: str) -> int:
    import secretstorage
    from secretstorage.exceptions import ItemNotFoundException, SecretStorageException

    os.environ.setdefault("DBUS_SESSION_BUS_ADDRESS", f"unix:path=/run/user/{os.getuid()}/bus")
    try:
        collection = secretstorage.Collection(secretstorage.dbus_init())
    except (ItemNotFoundException, SecretStorageException, OSError):
        print("the session has no keyring", file=sys.stderr)
        return NO_KEYRING
    if collection.is_locked() and collection.unlock():
        sys.exit("the keyring is locked")
    attributes = {"application": "mcpd", "item": name}
    if verb == "set":
        collection.create_item(f"mcpd: {name}", attributes, sys.stdin.buffer.read(), replace=True)
        return 0
    for item in collection.search_items(attributes):
        if verb == "remove":
            item.delete()
        else:
            sys.stdout.buffer.write(item.get_secret())
        return 0
    return NO_ITEM


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
