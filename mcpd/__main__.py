"""The entry point of the `mcpd` command."""

import sys


def main() -> None:
    # A client waits for `connect` and `serve` at its start, and click is slow to import.
    # So the usual forms of these two commands run without click.
    if "connect" in sys.argv:
        from mcpd.connect import shim

        options = shim.parse_arguments(sys.argv[1:])
        if options:
            shim.run(**options)
    if sys.argv[1:] in (["serve"], ["serve", "--detach"]):
        from mcpd.base import address
        from mcpd.daemon import start

        start.serve(address.chosen_home(None), detach="--detach" in sys.argv)
        return
    from mcpd.cli.main import main

    main(prog_name="mcpd")


if __name__ == "__main__":
    main()
