"""`mcpd completion`."""

import click

from mcpd.cli.output.printing import say


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that lets a shell complete commands and names.

    \b
    Examples:
      eval "$(mcpd completion bash)"  # in ~/.bashrc
      eval "$(mcpd completion zsh)"   # in ~/.zshrc, after compinit
      mcpd completion fish | source   # in ~/.config/fish/config.fish
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    root = click.get_current_context().find_root().command
    say(completer(root, {}, "mcpd", "_MCPD_COMPLETE").source())
