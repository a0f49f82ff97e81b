"""A user who agrees to what mcpd offers. Only this module knows how mcpd words things."""

import contextlib
import os
import pty
import re
import select
import subprocess
import time
from typing import NamedTuple

from tests.jobs.survey.isolation import ENVIRONMENT, MCPD

# A prompt is an unfinished line that ends like this, after which the command prints nothing.
_PROMPT = re.compile(r"[:?>\]] $")
_YES_OR_NO = re.compile(r"\[y/n\b", re.IGNORECASE)
_ACCESS = re.compile(r"none, read or write")
# Import asks this once, however many servers there are, so it counts against none of them.
_ABOUT_ALL_SERVERS = re.compile(r"Write these units")
# A path such as /mcpd/home is the server's own text.
_WORDS_OF_MCPD = re.compile(r"(?<![\w/.-])mcpd[: ]")

_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_PAUSE = 0.2
_TIMEOUT = 300


def _typed_answer(prompt):
    """Say yes, or else take the default."""
    if _ACCESS.search(prompt):
        return "write"
    return "y" if _YES_OR_NO.search(prompt) else ""


def form_answer(schema):
    """Return the content that agrees to an elicitation, or None if it offers no way to agree."""
    match schema.get("required"):
        case [field]:
            offered = schema["properties"][field].get("enum", [])
            return next(({field: each} for each in ("yes", "always") if each in offered), None)
    return None


def mcpd_spoke(answer):
    return _WORDS_OF_MCPD.search(answer) is not None


def waits_for_review(answer):
    return "mcpd review" in answer


class Command(NamedTuple):
    screen: str
    questions: int  # These are the prompts that were about one server.


def run_mcpd(*arguments):
    """Run a command at a terminal, and answer its prompts."""
    keyboard, terminal = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", MCPD, *arguments],
        env={**ENVIRONMENT, "TERM": "dumb", "COLUMNS": "200"},
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )
    os.close(terminal)
    output = b""
    prompts = []
    deadline = time.monotonic() + _TIMEOUT
    with contextlib.suppress(OSError):  # A read fails once the command has closed its terminal.
        while time.monotonic() < deadline:
            if select.select([keyboard], [], [], _PAUSE)[0]:
                output += os.read(keyboard, 1 << 16)
                continue
            if process.poll() is not None:
                break
            line = _screen(output).rpartition("\n")[2]
            if _PROMPT.search(line):
                prompts.append(line)
                os.write(keyboard, f"{_typed_answer(line)}\n".encode())
        else:
            output += f"\n(The survey gave up after {_TIMEOUT} s. Is that a new prompt?)".encode()
            process.kill()
    process.wait()
    os.close(keyboard)
    questions = sum(not _ABOUT_ALL_SERVERS.search(each) for each in prompts)
    return Command(_screen(output).strip(), questions)


def _screen(output):
    """Return what stays on the screen. A progress line is overwritten after a carriage return."""
    text = _ESCAPE.sub("", output.decode(errors="replace"))
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
