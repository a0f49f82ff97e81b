"""Fetches a secret's value from wherever its unit says."""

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
from mcpd.base.paths import SHELL_VARIABLES
from mcpd.config.references import expand
from mcpd.config.unit import Secret
from mcpd.confine import unconfined
from mcpd.confine.system import SystemPaths
from mcpd.reactor import BufferedDescriptor
from mcpd.secrets.store import MAX_SIZE, PATIENCE, SecretError, SecretStore, clean
from mcpd_sandbox.spawn import Process

_PLAIN_WORD = re.compile(r"""[('"`]?[A-Za-z][a-z']{0,13}[)'"`]?[.,:;!?]?""")
_LABEL = re.compile(r"(password|passphrase|token|secret|key|bearer|value)\W*", re.IGNORECASE)


async def fetch(
    unit: str, name: str, secret: Secret, system: SystemPaths, note: Callable[[str], None]
) -> str:
    """`note` gets what a failed command printed. Raises SecretError."""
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
        raise SecretError(f"the secret {name} was not fetched: {error}; fix: {fix}") from None
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}; fix: correct [secrets.{name}]"
        raise SecretError(f"the secret {name} is missing: {cause}") from None
    except SecretError as error:
        raise SecretError(f"the secret {name} is missing: {error}") from None


_in_thread = functools.partial(trio.to_thread.run_sync, abandon_on_cancel=True)


async def _run(command: list[str], system: SystemPaths, note: Callable[[str], None]) -> bytes:
    """It is the user's own command, so it runs as the user would run it: outside any sandbox."""
    # The same, whoever started this process, so that what works once works under a host too.
    environment = {name: os.environ[name] for name in SHELL_VARIABLES if name in os.environ}
    environment |= {
        "HOME": str(system.paths.user),
        "LANG": "C.UTF-8",
        "PATH": unconfined.search_path(system),
    }
    output, errors = bytearray(), bytearray()
    with contextlib.ExitStack() as cleanup, trio.move_on_after(PATIENCE) as patience:
        # From this thread, which lives as long as the daemon: the signal follows the thread.
        child = subprocess.Popen(  # noqa: ASYNC220
            ["setpriv", "--pdeathsig", "KILL", "--", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=private_folder(system.paths.cache / "empty"),  # Python imports from there
            env=environment,
        )
        cleanup.enter_context(child)
        cleanup.callback(child.kill)

        def collect(stream: IO[bytes] | None, into: bytearray) -> BufferedDescriptor:
            def take(chunk: bytes) -> None:
                into.extend(chunk[: MAX_SIZE + 1 - len(into)])
                if len(output) > MAX_SIZE:
                    patience.cancel()

            assert stream
            os.set_blocking(stream.fileno(), False)
            return cleanup.enter_context(BufferedDescriptor(stream.fileno(), take))

        wires = collect(child.stdout, output), collect(child.stderr, errors)
        # Its end counts, not that of its output: it may leave an agent running.
        status = await cleanup.enter_context(contextlib.closing(Process(child.pid))).status()
        for wire in wires * 2:
            wire.read()
        if status:
            note(_plain_words(errors.decode(errors="replace")))
            raise SecretError(f"its command ended with status {status}")
    if patience.cancelled_caught and len(output) <= MAX_SIZE:
        raise SecretError(f"its command did not end within {PATIENCE} s")
    return bytes(output)


def _plain_words(stderr: str) -> str:
    """What a failed command printed, without whatever could be the secret that it was to give."""
    lines = []
    for line in stderr.splitlines():
        if line.startswith("+"):  # a shell's trace, which shows every value
            continue
        words = line.split()
        shown = (
            word if _PLAIN_WORD.fullmatch(word) and not _LABEL.fullmatch(before) else "[redacted]"
            for before, word in zip(["", *words], words, strict=False)
        )
        lines.append(" ".join(shown))
    return "\n".join(lines)
