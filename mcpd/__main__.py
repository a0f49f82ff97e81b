"""The `mcpd` command."""

import sys


def main() -> None:
    # Hosts wait for `connect` at every start, so its usual forms skip the command-line library.
    if "connect" in sys.argv:
        from mcpd.connect import shim

        if options := shim.parse_plainly(sys.argv[1:]):
            shim.run(**options)
    # So does the daemon, as hosts and systemd start it.
    if sys.argv[1:] in (["serve"], ["serve", "--detach"]):
        from mcpd.base import address
        from mcpd.daemon import start

        start.serve(address.chosen_home(None), detach="--detach" in sys.argv)
        return
    from mcpd.cli.main import main

    main(prog_name="mcpd")


if __name__ == "__main__":
    main()
