"""This module fetches a secret's value from a command, a file or the store, as its unit says."""

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import IO

import trio

from mcpd.base.files import private_folder
from mcpd.base.paths import shell_variables
from mcpd.config.references import expand
from mcpd.config.unit import Secret
from mcpd.confine import unconfined
from mcpd.confine.system import SystemPaths
from mcpd.reactor import BufferedDescriptor
from mcpd.secrets.store import FETCH_TIMEOUT, MAX_SIZE, SecretError, SecretStore, clean
from mcpd_sandbox.spawn import Process

_PLAIN_WORD = re.compile(r"""[('"`]?[A-Za-z][a-z']{0,13}[)'"`]?[.,:;!?]?""")
_LABEL = re.compile(r"(password|passphrase|token|secret|key|bearer|value)\W*", re.IGNORECASE)


async def fetch(
    unit: str, name: str, secret: Secret, system: SystemPaths, note: Callable[[str], None]
) -> str:
    """Return the value. `note` gets what a failed command printed. Raises SecretError."""
    expanded = functools.partial(expand, user=system.paths.user, workspace=None)
    try:
        if secret.command:
            command = list(map(expanded, secret.command))
            await _in_thread(unconfined.check_command, command, system)
            return clean(await _run(command, system, note))
        if secret.file:
            file = Path(expanded(secret.file))
            return clean(await _in_thread(unconfined.read_file, file, MAX_SIZE + 1, system))
        return await _in_thread(SecretStore(system.paths).get, unit, name)
    except unconfined.UntrustedPathError as error:
        fix = f"keep what [secrets.{name}] names in a folder that no unit may write to"
        raise SecretError(f"the secret {name} was not fetched: {error}", fix) from None
    except OSError as error:
        cause = f"the secret {name} is missing: {error.filename}: {error.strerror}"
        raise SecretError(cause, f"correct [secrets.{name}]") from None
    except SecretError as error:
        cause = f"the secret {name} is missing: {error.cause}"
        raise SecretError(cause, error.fix, error.code) from None


_in_thread = functools.partial(trio.to_thread.run_sync, abandon_on_cancel=True)


async def _run(command: list[str], system: SystemPaths, note: Callable[[str], None]) -> bytes:
    """Return the command's output. It is the user's own command, so it runs outside any sandbox."""
    output = bytearray()
    errors = bytearray()
    # Python and other programs load code from their working folder, so that must be empty.
    folder = private_folder(system.paths.empty_folder)
    with contextlib.ExitStack() as cleanup, trio.move_on_after(FETCH_TIMEOUT) as timeout:
        # The kernel kills the child when the thread that started it ends. So it is started from
        # this thread, which lives as long as the daemon, and not from one of trio's workers.
        child = subprocess.Popen(  # noqa: ASYNC220
            ["setpriv", "--pdeathsig", "KILL", "--", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=folder,
            env=_environment(system),
        )
        cleanup.enter_context(child)
        cleanup.callback(child.kill)

        def collect(stream: IO[bytes] | None, into: bytearray) -> BufferedDescriptor:
            def take(chunk: bytes) -> None:
                into.extend(chunk[: MAX_SIZE + 1 - len(into)])
                if len(output) > MAX_SIZE:
                    timeout.cancel()

            assert stream
            os.set_blocking(stream.fileno(), False)
            return cleanup.enter_context(BufferedDescriptor(stream.fileno(), take))

        pipes = collect(child.stdout, output), collect(child.stderr, errors)
        # Wait for the process and not for its pipes, which an agent that it started may keep open.
        process = cleanup.enter_context(contextlib.closing(Process(child.pid)))
        status = await process.status()
        for pipe in pipes:
            # Two reads get more than MAX_SIZE bytes, which is enough to refuse a longer value.
            pipe.read()
            pipe.read()
        if status:
            note(_plain_words(errors.decode(errors="replace")))
            raise SecretError(f"its command ended with status {status}")
    if timeout.cancelled_caught and len(output) <= MAX_SIZE:
        raise SecretError(f"its command did not end within {FETCH_TIMEOUT} s")
    return bytes(output)


def _environment(system: SystemPaths) -> dict[str, str]:
    """A command gets the same variables whether a terminal or a client started mcpd."""
    environment = shell_variables()
    environment["HOME"] = str(system.paths.user)
    environment["LANG"] = "C.UTF-8"
    environment["PATH"] = unconfined.search_path(system)
    return environment


def _plain_words(stderr: str) -> str:
    """Return what a failed command printed, without any word that could be the secret."""
    lines = []
    for line in stderr.splitlines():
        if line.startswith("+"):  # This is a shell's trace, which shows every value.
            continue
        shown = []
        previous = ""
        for word in line.split():
            is_safe = _PLAIN_WORD.fullmatch(word) and not _LABEL.fullmatch(previous)
            shown.append(word if is_safe else "[redacted]")
            previous = word
        lines.append(" ".join(shown))
    return "\n".join(lines)
