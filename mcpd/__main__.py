"""The `mcpd` command."""

import sys


def main() -> None:
    # Hosts wait for `connect` at every start, so its usual forms skip the command-line library.
    if "connect" in sys.argv:
        from mcpd import shim

        if options := shim.parse_plainly(sys.argv[1:]):
            shim.run(**options)
    from mcpd.cli.main import main

    main(prog_name="mcpd")


if __name__ == "__main__":
    main()
