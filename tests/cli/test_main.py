"""Help, completion, start-up and exit statuses."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from mcpd.cli.main import main
from tests.support import WAIT_TIMEOUT


def commands(group=main, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield " ".join((*path, name)), command
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


def test_help_fits_80_columns_and_its_examples_parse(monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: value)
    known, shown = dict(commands()), set()
    for path, command in [("", main), *known.items()]:
        text = command.get_help(click.Context(command, info_name=f"mcpd {path}", terminal_width=78))
        assert max(map(len, text.splitlines())) <= 80, text
        for example in re.findall(rf"mcpd {path}\b([^|)\n]*)", text.partition("Example")[2]):
            command.make_context(path, shlex.split(example, comments=True))
            shown.add(path)
    with_arguments = {
        path
        for path, command in known.items()
        if any(isinstance(each, click.Argument) for each in command.params)
    }
    assert with_arguments - shown == set()


def test_a_mistyped_command_gets_the_nearest(home):
    assert 'did you mean "status"?' in home.run("stauts", status=2)


def test_read_only_commands_load_nothing_of_the_daemon(home):
    home.puppet()
    home.status()
    traced = home.environment | {"PYTHONPROFILEIMPORTTIME": "1"}
    for words in "status", "top", "logs", "tools", "explain p", "check", "secret list", "--help":
        loaded = re.findall(
            r"^import time:.*\| +(\S+)$", home.run(*words.split(), env=traced), re.M
        )
        assert "click" in loaded
        heavy = {"trio", "structlog", "psutil", "cryptography", "ssl", "mcpd.router.router"}
        assert not heavy.intersection(loaded), words


@pytest.fixture
def complete(home):
    """What bash offers after a line, by the script that `mcpd completion` prints."""

    def completing(line):
        script = f"""
            eval "$(mcpd completion bash)"
            COMP_WORDS=({line.rstrip()}{' ""' * line.endswith(" ")})
            COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _mcpd_completion mcpd
            printf '%s\\n' "${{COMPREPLY[@]}}"
        """
        path = {"PATH": f"{Path(home.program).parent}:/usr/bin:/bin"}
        return subprocess.check_output(
            ["bash", "-c", script], env=home.environment | path, text=True, timeout=WAIT_TIMEOUT
        ).split()

    return completing


def test_bash_completes_commands_and_names(home, complete):
    shady = [{"name": "e$(reboot)"}, {"name": "e\nplain,forged"}]
    home.puppet(options={"tools": shady})
    home.puppet("other")
    home.settings(profiles={"review": {"units": ["p"]}})
    assert complete("mcpd sta") == ["status", "start"]
    assert complete("mcpd secret list ") == ["other", "p"]
    assert complete("mcpd connect --profile r") == ["review"]
    assert complete("mcpd call p__e") == []
    assert not (home.mcpd / "mcpd.sock").exists()
    home.run("start", "p")
    assert "e$(reboot)" in home.run("tools", "p")
    assert complete("mcpd call --unit p e") == ["echo", "evaluate"]


def test_a_frozen_daemon_is_reported_not_waited_for(home):
    home.puppet()
    impatient = (
        "from mcpd.cli import main; from mcpd.manage import daemon_client;"
        " daemon_client.PING_TIMEOUT = 0.2; main.main()"
    )
    daemon = home.daemon()
    daemon.suspend()
    try:
        for words in ["status"], ["tools"], ["stop", "p"]:
            ended = subprocess.run(
                [sys.executable, "-c", impatient, *words],
                env=home.environment,
                capture_output=True,
                text=True,
                timeout=WAIT_TIMEOUT,
                check=False,
            )
            assert ended.returncode == 4 and "does not answer" in ended.stderr
            assert os.fspath(home.mcpd / "state/daemon.lock") in ended.stderr
    finally:
        daemon.resume()
    assert home.status("p")["state"] == "idle"  # the order that failed is not obeyed late
